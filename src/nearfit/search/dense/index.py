"""The index for dense vectors: for each query it takes the cheapest of a scan, a screen and a tree."""

import math
from contextlib import nullcontext
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nearfit.runtime.arrays import Array, round_up, spans, unshared
from nearfit.runtime.threads import serial_blas, stop_if_cancelled, thread_count, thread_map
from nearfit.search.best import finish, in_batches, new_best
from nearfit.search.dense.direct import scan
from nearfit.search.dense.gaps import GapScreen
from nearfit.search.dense.gpu import TorchScreen
from nearfit.search.dense.points import COSINE, HAMMING, MINKOWSKI, Points, points_of, readable, require_finite
from nearfit.search.dense.processor import choose_screen, forced_screen
from nearfit.search.dense.products import BlasScreen, ByteScreen, Sift
from nearfit.search.dense.shortlist import Search, conclude_all, new_search
from nearfit.search.dense.space import Space, clusters_of, fit_space
from nearfit.search.dense.tiles import TILE
from nearfit.search.dense.tree import Tree, build_tree, nearby_order, walk_tree
from nearfit.search.index import Index, Neighbors, merge, stacked

# Costs are rough nanoseconds on one core. They choose a route, and never change an answer.
_NS_PER_CELL = {
    "torch": 1e-5,
    "amx": 0.001,
    "vnni": 0.0025,
    "avx2": 0.008,
    "blas": 0.012,
    "float32": 0.02,
    "direct": 0.12,
}
_NS_PER_ROW = {"direct": 4.0, "torch": 0.003, "avx2": 0.25}
_NS_PER_NEIGHBOUR = {"avx2": 250}
_NS_TO_PREPARE = 600_000
_NS_WORTH_THREADS = 300_000
_NS_PER_CALL = 50_000_000
_BATCH = 512
_PROBE_ROWS, _PROBE_QUERIES = 8192, 16
# A screen that confirms more than this share of the rows gives way to the float32 one.
_TOO_MANY_SURVIVORS = 0.04
_WIDEST_FOR_ANY_TREE, _WIDEST_FOR_EVEN_TREE, _TREE_BYTES = 16, 64, 64 << 20


class Screen(Protocol):
    name: str

    def begin(self, search: Search) -> Sift: ...


class DenseIndex(Index):
    """`method` forces "direct", "screen" or "tree"; tests use it to show that all three agree."""

    def __init__(self, X: Array, kind: int, p: float = 2.0, method: str | None = None, device: Any = None) -> None:
        require_finite(X)
        super().__init__(readable(X))
        self.kind, self.p, self.width, self._method = kind, float(p), int(X.shape[1]), method
        self._device = device
        self.points = points_of(self.data, kind)
        self._queries_seen = 0
        self._visits: dict[int, float] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.data, self.kind, self.p, self._method, self._device)

    @cached_property
    def space(self) -> Space:
        return fit_space(self.data, self.points, self.kind, self.p)

    @cached_property
    def _screen_name(self) -> str:
        if self._device is not None:
            return TorchScreen.name
        return choose_screen(self.width) if self.kind <= COSINE else GapScreen.name

    @cached_property
    def _screen(self) -> Screen:
        if self._device is not None:
            return TorchScreen(self._device, self.space, self.points, self.n_rows)
        if self._screen_name in (GapScreen.name, BlasScreen.name):
            return GapScreen() if self._screen_name == GapScreen.name else BlasScreen()
        return ByteScreen(self._screen_name, self.space, self.points, self.n_rows)

    @cached_property
    def _tree(self) -> Tree:
        return build_tree(self.space, self.points, np.arange(self.n_rows))

    def route(self, X: Array, k: int) -> str:
        X = readable(X)
        return self._choose(points_of(X, self.kind), len(X), k)[0]

    def _search(self, X: Any, k: int) -> Neighbors:
        if hasattr(X, "toarray"):
            most = (1 << 22) // self.width
            return stacked([self._search(X[batch].toarray(), k) for batch in spans(X.shape[0], most)])
        if X.ndim != 2 or X.shape[1] != self.width:
            raise ValueError(f"The queries have shape {X.shape}, but the rows have {self.width} columns.")
        if X is not self.data:
            require_finite(X)
            X = readable(X)
        queries = self.points if X is self.data else points_of(X, self.kind)
        route, cost = self._choose(queries, len(X), k)
        self._queries_seen += len(X)
        if route == "tree":
            found = self._walk(queries, len(X), k, cost)
        else:
            found = self._sweep(queries, len(X), k, cost, None if route == "direct" else self._screen)
        if found.distances[:, -1].max(initial=0) == np.inf:
            raise ValueError("Some distances exceed the range of float64. Scale the data down.")
        return found

    def _sweep_cost(self, name: str) -> float:
        powers = 1 if self.kind != MINKOWSKI else 10 if name != "direct" else 100
        return self.n_rows * (_NS_PER_ROW.get(name, 0.1) + self.width * _NS_PER_CELL[name] * powers)

    def _choose(self, queries: Points, n_queries: int, k: int) -> tuple[str, float]:
        """The route, and its cost for one query. Past queries count, so repeated small ones earn preparation."""
        name, expected = self._screen_name, self._queries_seen + n_queries
        listing = _NS_PER_NEIGHBOUR.get(name, 100) * k + 1000
        costs = {"direct": self._sweep_cost("direct"), name: self._sweep_cost(name) + listing}
        if self.p < 1:  # Not a norm, so no bound holds.
            return "direct", costs["direct"]
        if method := self._method or ("screen" if self._device is not None or forced_screen() else None):
            return name if method == "screen" else method, costs[name]
        reading = self.n_rows * (10 + 0.2 * self.width)
        if name in (GapScreen.name, BlasScreen.name):
            costs[name] += reading / min(n_queries, _BATCH)
        costs[name] += (_NS_TO_PREPARE / 10) / n_queries
        preparing = {"direct": 0.0, name: 0.0 if "_screen" in vars(self) else _NS_TO_PREPARE + reading}
        growing = 0.0 if "_tree" in vars(self) else _NS_TO_PREPARE + self.n_rows * (20 + 6 * self.width)
        if self._may_grow_tree and 2 * growing < expected * min(costs.values()):
            costs["tree"] = self._tree_visits(queries, n_queries, k) * (0.5 + 0.1 * self.width) + 50 * k + 300
            preparing["tree"] = growing
        route = min(costs, key=lambda route: preparing[route] + expected * costs[route])
        return route, costs[route]

    @cached_property
    def _may_grow_tree(self) -> bool:
        small = self.width <= _WIDEST_FOR_ANY_TREE or 8 * self.data.size <= _TREE_BYTES
        if not small or self.kind == HAMMING or self.n_rows <= 4 * TILE or isinstance(self.data, np.memmap):
            return False
        if self.width <= _WIDEST_FOR_EVEN_TREE:
            return True
        # A tree splits on few columns, so on wide rows those must hold most of the spread.
        sample = self.data[:: self.n_rows // 64].astype(np.float64)
        spreads = np.sort(sample.max(axis=0) / 2 - sample.min(axis=0) / 2)
        squares = np.square(spreads / (spreads[-1] or 1))
        return bool(2 * squares[-_WIDEST_FOR_ANY_TREE:].sum() > squares.sum())

    def _tree_visits(self, queries: Points, n_queries: int, k: int) -> float:
        """Rows that a query would visit in the whole tree, extrapolated from trees on two small samples."""
        if self.width <= 4:
            return min(self.n_rows, 100 + 4 * k)
        if k not in self._visits:
            asked = np.unique(np.linspace(0, n_queries - 1, _PROBE_QUERIES).astype(np.int64))
            larger = min(_PROBE_ROWS, self.n_rows, (_PROBE_ROWS << 5) // self.width + 1024)
            few, many = (self._probe(queries, asked, min(k, 10, size), size) for size in (larger // 4, larger))
            # Growth slows as the rows fill their space, and is linear only for data that defeats a tree.
            growth = min(1.0, max(0.0, math.log(many / few, 4))) ** 1.5
            self._visits[k] = min(self.n_rows, many * (self.n_rows / larger) ** growth * max(1, k / 10) ** (1 - growth))
        return self._visits[k]

    def _probe(self, queries: Points, asked: Array, k: int, size: int) -> float:
        tree = build_tree(self.space, self.points, np.linspace(0, self.n_rows - 1, size).astype(np.int64))
        search = new_search(self.space, self.points, queries, unshared(1, 0, np.int64), k)
        leaves = walk_tree(tree, search, asked, Neighbors.empty(asked[-1] + 1, k))
        return float(leaves * tree.leaf_rows + 20 * search.confirmed[0]) / len(asked)

    def _walk(self, queries: Points, n_queries: int, k: int, cost: float) -> Neighbors:
        tree, space, worth_sorting = self._tree, self.space, n_queries > _BATCH and self.n_rows > _PROBE_ROWS
        order = nearby_order(tree, space, queries, n_queries) if worth_sorting else np.arange(n_queries)

        def answer(batch: slice, found: Neighbors) -> None:
            search = new_search(space, self.points, queries, unshared(1, 0, np.int64), k)
            walk_tree(tree, search, order[batch], found)

        most = int(_NS_PER_CALL / 10 / cost) + 1
        return in_batches(n_queries, k, most, answer, threaded=n_queries * cost > _NS_WORTH_THREADS)

    def _sweep(self, queries: Points, n_queries: int, k: int, cost: float, screen: Screen | None) -> Neighbors:
        """Pass over all the rows. Threads share the queries, or the rows when queries are few."""
        threaded, threads = n_queries * cost > _NS_WORTH_THREADS, thread_count()

        def answer(batch: slice, rows: slice, found: Neighbors) -> Neighbors:
            if screen is None:
                best = new_best(batch.stop - batch.start, found.rows.shape[1])
                scan(self.points, rows.start, rows.stop, queries, batch.start, self.kind, self.p, best)
                finish(best, found)
            else:
                asked = np.arange(batch.start, batch.stop)
                self._screen_rows(new_search(self.space, self.points, queries, asked, found.rows.shape[1]), rows, found)
            return found

        with serial_blas if screen and screen.name == BlasScreen.name else nullcontext():
            if threaded and threads > 1 and n_queries < 16 * threads and 64 * k * threads < self.n_rows:
                parts = thread_map(
                    lambda rows: answer(
                        slice(0, n_queries), rows, Neighbors.empty(n_queries, min(k, rows.stop - rows.start))
                    ),
                    spans(self.n_rows, round_up(-(-self.n_rows // threads), TILE)),
                )
                return merge(parts, k)
            most = min(_BATCH, int(_NS_PER_CALL / cost) + 1) if screen is None else _BATCH * (8 if self._device else 1)
            every_row = slice(0, self.n_rows)
            return in_batches(
                n_queries, k, most, lambda batch, found: answer(batch, every_row, found.of(batch)), threaded=threaded
            )

    def _screen_rows(self, search: Search, rows: slice, found: Neighbors, *, recentred: bool = False) -> None:
        screen, n_slots, seen = GapScreen() if recentred else self._screen, len(search.asked), 0
        sift = screen.begin(search)
        rows_per_call = _NS_PER_CALL / 20 * self.n_rows / self._sweep_cost(screen.name) / n_slots
        parts = spans(rows.stop - rows.start, round_up(max(int(rows_per_call), 1024), TILE))
        # Out of order, so that sorted rows do not each beat the last.
        for turn in np.argsort(np.arange(len(parts)) * 0.618034 % 1):
            stop_if_cancelled()
            sift(slice(rows.start + parts[turn].start, rows.start + parts[turn].stop))
            seen += parts[turn].stop - parts[turn].start
            if recentred or search.confirmed[0] <= n_slots * (8 * search.best.k + 200 + _TOO_MANY_SURVIVORS * seen):
                continue
            if screen.name == GapScreen.name and self.kind != HAMMING:
                return self._screen_by_cluster(search, rows, found)
            if screen.name != GapScreen.name:
                screen, search.confirmed[0], seen = GapScreen(), 0, 0
                sift = screen.begin(search)
        conclude_all(search, found)

    def _screen_by_cluster(self, search: Search, rows: slice, found: Neighbors) -> None:
        """Tight clusters far apart blur even in float32, so the queries in each start again with it as the centre."""
        for slots, space in clusters_of(search.space, search.queries, search.asked):
            own = Neighbors.empty(len(slots), search.best.k)
            again = new_search(space, self.points, search.queries, search.asked[slots], search.best.k)
            self._screen_rows(again, rows, own, recentred=True)
            found.distances[slots], found.rows[slots] = own
