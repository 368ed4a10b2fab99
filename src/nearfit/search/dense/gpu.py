"""One more Euclidean screen: half-precision products on a PyTorch device, with the bound of `sifting`."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearfit.runtime.arrays import Array, Floats, Ints, UserData, spans
from nearfit.runtime.calls import reference
from nearfit.runtime.extras import require
from nearfit.runtime.jit import kernel
from nearfit.runtime.lanes import counting_from, filled
from nearfit.runtime.threads import thread_map
from nearfit.search.dense.points import Points
from nearfit.search.dense.screen import Begin, Costs, Screen, Sift
from nearfit.search.dense.shortlist import Search, admit, query_ceiling, tighten
from nearfit.search.dense.sifting import SLACK
from nearfit.search.dense.space import CLIP, ROUNDING, Space, place_rows

# PyTorch is optional, so its classes cannot be named here.
Device: TypeAlias = Any
Tensor: TypeAlias = Any

_BLOCK_CELLS = 1 << 25
_BATCH_SIZE = 4096
# The first block has this many rows more than k.
_FIRST_BLOCK_EXTRA = 64
_SMALLEST_NORMAL_HALF = 2.0**-14
_HALF_BYTES = 2
_FIRST_LANE = 1
_CELLS_PLACED_AT_ONCE = 1 << 20
# Each thread passes over all the rows and holds its products on the card. One can confirm while the other multiplies.
_MOST_THREADS = 2


def torch_device(device: UserData) -> Device | None:
    """None for the processor's own screens, or else a checked `torch.device`."""
    if device is None or (isinstance(device, str) and device == "cpu"):
        return None
    torch = require("torch", "gpu", f"device={device!r}")
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.") from None
    if device.type == "cpu":
        return device
    n_found = torch.cuda.device_count()
    if device.type != "cuda" or (device.index or 0) >= n_found:
        raise ValueError(f"Cannot use device '{device}': PyTorch finds {n_found} CUDA devices. Use device='cpu'.")
    # Each thread has its own current device, so "cuda" alone would mean another card to the helper threads.
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


@kernel
def _admit_pairs(search: Search, slots: Ints, rows: Ints, lower: Floats, upper: Floats, lengths: Floats) -> None:
    """`admit` one row for each entry of `slots`. `lengths` has one entry for each of the search's slots."""
    pointer = reference(search)
    for pair, slot in enumerate(slots):
        ceiling = query_ceiling(search.space, search.queries, search.best.asked[slot], lengths[slot])
        row = counting_from(rows[pair])
        if admit(search.shortlist, slot, filled(lower[pair]), filled(upper[pair]), ceiling, row, _FIRST_LANE):
            tighten(pointer, slot)


class _Halves(NamedTuple):
    """Rows in half precision."""

    values: Tensor  # (n_rows, width), each row with a peak of 1
    terms: Tensor  # (3, n_rows): each row's scale, ‖x̂‖² and e


def _to_halves(device: Device, space: Space, points: Points, rows: Ints) -> _Halves:
    import torch

    # The card reads pinned memory directly, while this thread goes on.
    pinned = torch.empty((len(rows), len(space.centre)), dtype=torch.float32, pin_memory=device.type == "cuda")
    placed = pinned.numpy()
    squares = np.empty(len(rows), np.float32)
    blocks = spans(len(rows), _CELLS_PLACED_AT_ONCE // placed.shape[1])
    thread_map(lambda block: place_rows(space, points, rows[block], placed[block], squares[block]), blocks)
    exact = pinned.to(device, non_blocking=True)
    scale = exact.abs().amax(1).clamp(min=1 / CLIP)
    exact /= scale[:, None]
    # Subnormal halves are dropped here, where their loss is counted, in case the card flushes them.
    halves = torch.where(exact.abs() < _SMALLEST_NORMAL_HALF, 0, exact).half()
    length = halves.float().norm(dim=1)
    rounding_error = (exact - halves).norm(dim=1)
    error = scale * (1.01 * rounding_error + 4 * ROUNDING * length) + space.floor
    return _Halves(halves, torch.stack([scale, (scale * length) ** 2, error]))


def _dot_products(queries: Tensor, rows: Tensor) -> Tensor:
    """Products of halves, summed in float32 whatever the user has asked of PyTorch for their own work."""
    import torch

    # PyTorch cannot widen as it multiplies on the CPU, and refuses to once sums in half precision are allowed.
    can_widen = rows.is_cuda and not torch.backends.cuda.matmul.allow_fp16_accumulation
    with torch.autocast(rows.device.type, enabled=False):
        if can_widen:
            return torch.mm(queries, rows.T, out_dtype=torch.float32)
        return queries.float() @ rows.float().T


def _to_numpy(tensor: Tensor) -> Array:
    array: Array = tensor.contiguous().cpu().numpy()
    return array


class _DeviceRows:
    """Rows stay on the card if they fit in half its free memory, and are otherwise sent a block at a time."""

    def __init__(self, device: Device, space: Space, points: Points) -> None:
        import torch

        self._device = device
        n_rows = points.n_rows
        width = len(space.centre)
        fits = device.type == "cuda" and _HALF_BYTES * n_rows * width < torch.cuda.mem_get_info(device)[0] / 2
        home = device if fits else "cpu"
        is_streamed = device.type == "cuda" and not fits
        self._values = torch.empty((n_rows, width), dtype=torch.float16, device=home, pin_memory=is_streamed)
        self._terms = torch.empty((3, n_rows), dtype=torch.float32, device=home)
        for block in spans(n_rows, _BLOCK_CELLS // width):
            halves = _to_halves(device, space, points, np.arange(block.start, block.stop))
            self._values[block] = halves.values
            self._terms[:, block] = halves.terms
        # Tensor cores add in float32 but truncate, which at worst doubles the usual rounding.
        self._slack = SLACK + 4 * ROUNDING * width

    def begin(self, search: Search) -> Sift:
        """Ready a batch of queries."""
        queries = _to_halves(self._device, search.space, search.queries, search.best.asked)
        _, query_square, _ = queries.terms
        lengths = _to_numpy(query_square.sqrt())
        block_rows = search.best.k + _FIRST_BLOCK_EXTRA

        def sift(rows: slice) -> None:
            # Blocks start small and double, so that each lets through only about k rows a query.
            nonlocal block_rows
            start = rows.start
            while start < rows.stop:
                self._sift_block(search, queries, lengths, slice(start, min(start + block_rows, rows.stop)))
                start += block_rows
                block_rows = min(2 * block_rows, _BLOCK_CELLS // max(queries.values.shape))

        return sift

    def _sift_block(self, search: Search, queries: _Halves, lengths: Floats, block: slice) -> None:
        """The inequality of `tiles.strip_test`, and then bounds for the pairs that pass it."""
        import torch

        slack = self._slack
        query_scale, query_square, query_error = queries.terms
        scale, square, error = self._terms[:, block].to(self._device)
        limits = torch.from_numpy(search.shortlist.limits[: len(lengths)]).to(self._device)
        reach = (limits + query_error) * (1 + SLACK)
        dots = _dot_products(queries.values, self._values[block].to(self._device, non_blocking=True)).mul_(scale)
        bounds = torch.addcmul(square * (1 - slack) - error * error, dots, -2 * query_scale[:, None])
        bounds.addcmul_(error, -2 * reach[:, None])
        thresholds = reach * reach - query_square * (1 - slack)
        slots, rows = torch.nonzero(bounds <= thresholds[:, None], as_tuple=True)

        squares = query_square[slots] + square[rows]
        errors = query_error[slots] + error[rows]
        squared_gaps = squares - 2 * query_scale[slots] * dots[slots, rows]
        lower = (squared_gaps - slack * squares).clamp(min=0).sqrt() - errors
        upper = (squared_gaps + slack * squares).sqrt() + errors
        rows = rows + block.start
        _admit_pairs(search, _to_numpy(slots), _to_numpy(rows), _to_numpy(lower), _to_numpy(upper), lengths)


def torch_screen(device: Device) -> Screen:
    """The screen that multiplies on this device."""

    def prepare(space: Space, points: Points) -> Begin:
        return _DeviceRows(device, space, points).begin

    return Screen(
        "torch",
        Costs(per_cell=1e-5, per_row=0.003),
        prepare,
        stores_rows=True,
        batch_size=_BATCH_SIZE,
        most_threads=_MOST_THREADS,
    )
