"""The index for dense vectors. It runs the route that the planner chooses, in short pieces over the threads."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import numpy as np

from nearfit.runtime.arrays import Array, Matrix, divide_up, round_up, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_count, thread_map
from nearfit.search.best import in_batches, new_best
from nearfit.search.dense.direct import scan
from nearfit.search.dense.distances import points_of
from nearfit.search.dense.gpu import Device
from nearfit.search.dense.planner import NS_WORTH_THREADS, Plan, Planner, Route
from nearfit.search.dense.points import Points, readable, require_finite
from nearfit.search.dense.rows import DenseRows
from nearfit.search.dense.screen import BATCH_SIZE
from nearfit.search.dense.screening import screen_span
from nearfit.search.dense.shortlist import new_search
from nearfit.search.dense.tiles import TILE
from nearfit.search.dense.walk import Walker, nearby_order
from nearfit.search.index import Index, Neighbors, Searchable, merge, stacked

# How long one call of a kernel should take, so that Ctrl-C is prompt. A walk's cost is less sure.
_NS_PER_SCAN = 50_000_000
_NS_PER_WALK = 5_000_000
_CELLS_MADE_DENSE = 1 << 22
# Sorting the queries repays itself once the tree outgrows the cache.
_MOST_ROWS_IN_CACHE = 8192
# With fewer queries than this, threads share out the rows, if each gets this many for each neighbour.
_FEWEST_QUERIES_PER_THREAD = 16
_FEWEST_ROWS_PER_NEIGHBOUR = 64

# Fills some answers, given the batch of queries that they are for and the span of rows to search.
_Sweep = Callable[[slice, slice, Neighbors], None]


class DenseIndex(Index):
    """Exact search among dense rows.

    Parameters
    ----------
    X : ndarray of shape (n_rows, width)
        The rows, which are read in place if they can be.
    kind : int
        One of the kinds of distance in `points`.
    p : float, default=2.0
        The power of a Minkowski distance.
    method : {"direct", "screen", "tree"}, default=None
        Forces a route. Tests use it to show that all three agree.
    device : torch.device, default=None
        Where to screen. None is the processor's own screens.
    """

    def __init__(
        self, X: Array, kind: int, p: float = 2.0, method: Route | None = None, device: Device | None = None
    ) -> None:
        require_finite(X)
        super().__init__(readable(X))
        self._rows = DenseRows(self.data, kind, float(p), device)
        self._method = method
        # The last walker, by its k. Making one takes longer than a short walk.
        self._idle_walker: dict[int, Walker] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Addresses mean nothing in another process or to a copy of the rows.
        return type(self), (self.data, self._rows.kind, self._rows.p, self._method, self._rows.device)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._rows, self._method)

    def route(self, X: Array, k: int) -> str:
        """The name of a screen, or "direct" or "tree"."""
        route = self._planner.plan(self._checked_queries(X), k).route
        return self._rows.screen.name if route == "screen" else route

    def _checked_queries(self, X: Array) -> Points:
        points = self._rows.points
        if X is self.data:
            return points
        if X.ndim != 2 or X.shape[1] != points.width:
            raise ValueError(f"The queries have shape {X.shape}, but the rows have {points.width} columns.")
        require_finite(X)
        return points_of(readable(X), self._rows.kind)

    def _search(self, X: Matrix, k: int) -> Neighbors:
        if not isinstance(X, np.ndarray):
            return self._search_sparse(X, k)
        queries = self._checked_queries(X)
        plan = self._planner.plan(queries, k)
        self._planner.n_past_queries += queries.n_rows
        if plan.route == "direct":
            found = self._scan(queries, k, plan)
        elif plan.route == "tree":
            found = self._walk(queries, k, plan)
        else:
            found = self._screen(queries, k, plan)
        if np.count_nonzero(found.distances[:, -1] == np.inf):
            raise ValueError("Some distances exceed the range of float64. Scale the data down.")
        return found

    def _search_sparse(self, X: Searchable, k: int) -> Neighbors:
        batches = spans(X.shape[0], _CELLS_MADE_DENSE // self._rows.points.width)
        return stacked([self._search(X[batch].toarray(), k) for batch in batches])

    def _walk(self, queries: Points, k: int, plan: Plan) -> Neighbors:
        rows = self._rows
        tree = rows.tree
        is_worth_sorting = queries.n_rows > BATCH_SIZE and self.n_rows > _MOST_ROWS_IN_CACHE
        order = nearby_order(tree, rows.space, queries) if is_worth_sorting else np.arange(queries.n_rows)

        def answer(batch: slice, found: Neighbors) -> None:
            # Taking it out of the dict keeps it from other threads.
            walker = self._idle_walker.pop(k, None) or Walker(tree, rows.space, rows.points, k)
            walker.walk(queries, order[batch], found)
            self._idle_walker = {k: walker}

        batch_size = int(_NS_PER_WALK / plan.ns_per_query) + 1
        return in_batches(queries.n_rows, k, batch_size, answer, threaded=_is_worth_threads(queries, plan))

    def _scan(self, queries: Points, k: int, plan: Plan) -> Neighbors:
        rows = self._rows

        def sweep(batch: slice, span: slice, found: Neighbors) -> None:
            best = new_best(*found.rows.shape)
            scan(rows.points, span.start, span.stop, queries, batch.start, rows.kind, rows.p, best, found)

        batch_size = min(BATCH_SIZE, int(_NS_PER_SCAN / plan.ns_per_query) + 1)
        return self._share_out(sweep, queries, k, plan, batch_size)

    def _screen(self, queries: Points, k: int, plan: Plan) -> Neighbors:
        rows = self._rows
        rows.begin_screen  # noqa: B018  (prepared here, where every thread can help)

        def sweep(batch: slice, span: slice, found: Neighbors) -> None:
            asked = np.arange(batch.start, batch.stop)
            screen_span(rows, new_search(rows.space, rows.points, queries, asked, found.rows.shape[1]), span, found)

        with serial_blas if rows.screen.uses_blas else nullcontext():
            return self._share_out(sweep, queries, k, plan, rows.screen.batch_size)

    def _share_out(self, sweep: _Sweep, queries: Points, k: int, plan: Plan, batch_size: int) -> Neighbors:
        """Pass over all the rows. Threads share the queries, or the rows when queries are few."""
        n_threads = thread_count() if _is_worth_threads(queries, plan) else 1
        has_few_queries = queries.n_rows < _FEWEST_QUERIES_PER_THREAD * n_threads
        has_many_rows = self.n_rows > _FEWEST_ROWS_PER_NEIGHBOUR * k * n_threads
        if n_threads > 1 and has_few_queries and has_many_rows:
            return self._share_out_rows(sweep, queries.n_rows, k, n_threads)

        def answer(batch: slice, found: Neighbors) -> None:
            sweep(batch, slice(0, self.n_rows), found.of(batch))

        return in_batches(queries.n_rows, k, batch_size, answer, threaded=n_threads > 1)

    def _share_out_rows(self, sweep: _Sweep, n_queries: int, k: int, n_threads: int) -> Neighbors:
        def answer(span: slice) -> Neighbors:
            found = Neighbors.empty(n_queries, min(k, span.stop - span.start))
            sweep(slice(0, n_queries), span, found)
            return found

        rows_per_thread = round_up(divide_up(self.n_rows, n_threads), TILE)
        return merge(thread_map(answer, spans(self.n_rows, rows_per_thread)), k)


def _is_worth_threads(queries: Points, plan: Plan) -> bool:
    return queries.n_rows * plan.ns_per_query > NS_WORTH_THREADS
