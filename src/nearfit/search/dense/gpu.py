"""One more Euclidean screen: half-precision products on a PyTorch device, with the bound of `products`."""

from typing import Any, TypeAlias

import numpy as np

from nearfit.runtime.arrays import Array, spans
from nearfit.runtime.calls import reference
from nearfit.runtime.extras import require
from nearfit.runtime.jit import kernel
from nearfit.runtime.lanes import counting_from, filled
from nearfit.search.dense.points import Points
from nearfit.search.dense.products import SLACK, Sift
from nearfit.search.dense.shortlist import Search, admit, query_ceiling, tighten
from nearfit.search.dense.space import CLIP, ROUNDING, Space, place_rows

# PyTorch is optional, so its classes cannot be named here.
Device: TypeAlias = Any

_BLOCK_CELLS = 1 << 25


def torch_device(device: Any) -> Any:
    """None for the processor's own screens, or else a checked `torch.device`."""
    if device is None or (isinstance(device, str) and device == "cpu"):
        return None
    torch = require("torch", "gpu", f"device={device!r}")
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.") from None
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()):
        found = torch.cuda.device_count()
        raise ValueError(f"Cannot use device '{device}': PyTorch finds {found} CUDA devices. Use device='cpu'.")
    return device


@kernel
def _admit_pairs(search: Search, slots: Array, rows: Array, lower: Array, upper: Array, lengths: Array) -> None:
    held = reference(search)
    for pair, slot in enumerate(slots):
        ceiling = query_ceiling(search.space, search.queries, search.asked[slot], lengths[slot])
        if admit(
            search.shortlist, slot, filled(lower[pair]), filled(upper[pair]), ceiling, counting_from(rows[pair]), 1
        ):
            tighten(held, slot)


class TorchScreen:
    """Rows stay on the card if they fit in half its free memory, and are otherwise sent a block at a time."""

    name = "torch"

    def __init__(self, device: Any, space: Space, points: Points, n_rows: int) -> None:
        import torch

        self._device, width = device, len(space.centre)
        fits = device.type == "cuda" and 4 * n_rows * width < torch.cuda.mem_get_info(device)[0]
        home = device if fits else "cpu"
        self._halves = torch.empty((n_rows, width), dtype=torch.float16, device=home)
        self._terms = torch.empty((3, n_rows), dtype=torch.float32, device=home)
        for block in spans(n_rows, _BLOCK_CELLS // width):
            self._halves[block], self._terms[:, block] = self._round(space, points, np.arange(block.start, block.stop))
        # Tensor cores add in float32 but truncate, which at worst doubles the usual rounding.
        self._slack = SLACK + 4 * ROUNDING * width

    def _round(self, space: Space, points: Points, rows: Array) -> tuple[Any, Any]:
        """Rows in half precision with a peak of 1, and each one's scale, ‖x̂‖² and e."""
        import torch

        placed = np.empty((len(rows), len(space.centre)), np.float32)
        place_rows(space, points, rows, placed, np.empty(len(rows), np.float32))
        exact = torch.from_numpy(placed).to(self._device)
        scale = exact.abs().amax(1).clamp(min=1 / CLIP)
        exact /= scale[:, None]
        # Subnormal halves are dropped here, where their loss is counted, in case the card flushes them.
        halves = torch.where(exact.abs() < 2.0**-14, 0, exact).half()
        length, error = halves.float().norm(dim=1), (exact - halves).norm(dim=1)
        return halves, torch.stack(
            [scale, (scale * length) ** 2, scale * (1.01 * error + 4 * ROUNDING * length) + space.floor]
        )

    def _products(self, queries: Any, rows: Any) -> Any:
        import torch

        # Products of halves are exact in float32. PyTorch's CPU kernels cannot widen as they multiply.
        return torch.mm(queries, rows.T, out_dtype=torch.float32) if rows.is_cuda else queries.float() @ rows.float().T

    def begin(self, search: Search) -> Sift:
        import torch

        queries, (query_scale, query_square, query_error) = self._round(search.space, search.queries, search.asked)
        lengths, slack = query_square.sqrt().cpu().numpy(), self._slack

        def sift_block(block: slice) -> None:
            scale, square, error = self._terms[:, block].to(self._device)
            reach = (torch.from_numpy(search.shortlist.limits).to(self._device) + query_error) * (1 + SLACK)
            dots = self._products(queries, self._halves[block].to(self._device)).mul_(scale)
            bounds = torch.addcmul(square * (1 - slack) - error * error, dots, -2 * query_scale[:, None])
            bounds.addcmul_(error, -2 * reach[:, None])
            slots, rows = torch.nonzero(bounds <= (reach * reach - query_square * (1 - slack))[:, None], as_tuple=True)
            squares, errors = query_square[slots] + square[rows], query_error[slots] + error[rows]
            between = squares - 2 * query_scale[slots] * dots[slots, rows]
            lower = (between - slack * squares).clamp(min=0).sqrt() - errors
            upper = (between + slack * squares).sqrt() + errors
            pairs = (part.contiguous().cpu().numpy() for part in (slots, rows + block.start, lower, upper))
            _admit_pairs(search, *pairs, lengths)  # type: ignore[call-arg]

        size = 64 + search.best.k

        def sift(rows: slice) -> None:
            # Blocks start small and double, so that each lets through only about k rows a query.
            nonlocal size
            start = rows.start
            while start < rows.stop:
                sift_block(slice(start, min(start + size, rows.stop)))
                start, size = start + size, min(2 * size, _BLOCK_CELLS // max(queries.shape))

        return sift
