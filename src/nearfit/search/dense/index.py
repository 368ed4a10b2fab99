"""The index for dense vectors. It runs the route that the planner chooses, in short pieces over the threads."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, partial

import numpy as np

from nearfit.runtime.arrays import Array, Ints, Matrix, divide_up, round_up, spans
from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_count, thread_map, using_threads
from nearfit.search.answers import Answers
from nearfit.search.best import Request, new_best
from nearfit.search.dense.direct import scan
from nearfit.search.dense.distances import points_of
from nearfit.search.dense.gpu import Device
from nearfit.search.dense.planner import NS_WORTH_THREADS, Plan, Planner, Route
from nearfit.search.dense.points import Points, readable, require_finite
from nearfit.search.dense.rows import DenseRows
from nearfit.search.dense.screen import BATCH_SIZE
from nearfit.search.dense.screening import screen_cells, screen_span
from nearfit.search.dense.shortlist import new_search
from nearfit.search.dense.skipping.layout import order_by_cell
from nearfit.search.dense.tiles import STRIP, TILE
from nearfit.search.dense.walk import Walker, nearby_order
from nearfit.search.index import Index, Searchable

# How long one call of a kernel should take, so that Ctrl-C is prompt. A walk's cost is less sure.
_NS_PER_SCAN = 50_000_000
_NS_PER_WALK = 5_000_000
# Setting up a batch holds the GIL, so one that would take less than this is made twice as large.
_NS_PER_SHORT_BATCH = 2_000_000
_CELLS_MADE_DENSE = 1 << 22
# Sorting the queries repays itself once the tree outgrows the cache.
_MOST_ROWS_IN_CACHE = 8192
# With fewer queries than this, threads share out the rows, if each gets this many for each neighbour.
_FEWEST_QUERIES_PER_THREAD = 16
_FEWEST_ROWS_PER_NEIGHBOUR = 64

# A search within a radius is planned as one for this many neighbours.
_USUAL_MATCHES = 16

# Answers the queries with some numbers from among a span of the rows.
_Sweep = Callable[[slice, Ints, Request], None]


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
    method : {"direct", "screen", "cells", "tree"}, default=None
        Forces a route. Tests use it to show that all agree.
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
        """The name of a screen, or "direct", "cells" or "tree"."""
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

    def fill(self, X: Matrix, answers: Answers) -> None:
        """Plan a route, and take it."""
        if not isinstance(X, np.ndarray):
            self._fill_from_sparse(X, answers)
            return
        queries = self._checked_queries(X)
        plan = self._planner.plan(queries, answers.k or _USUAL_MATCHES)
        self._planner.n_past_queries += queries.n_rows
        if plan.route == "direct":
            self._scan(queries, answers, plan)
        elif plan.route == "tree":
            self._walk(queries, answers, plan)
        elif plan.route == "cells":
            self._visit_cells(queries, answers, plan)
        else:
            self._screen(queries, answers, plan)
        if answers.k and answers.found.distances[:, -1].max() == np.inf:
            raise ValueError("Some distances exceed the range of float64. Scale the data down.")

    def _fill_from_sparse(self, X: Searchable, answers: Answers) -> None:
        for batch in spans(X.shape[0], _CELLS_MADE_DENSE // self._rows.points.width):
            part = answers.among(self.n_rows, batch)
            self.fill(X[batch].toarray(), part)
            answers.put(np.arange(batch.start, batch.stop), part)

    def _walk(self, queries: Points, answers: Answers, plan: Plan) -> None:
        rows = self._rows
        tree = rows.tree
        is_worth_sorting = queries.n_rows > BATCH_SIZE and self.n_rows > _MOST_ROWS_IN_CACHE
        order = nearby_order(tree, rows.space, queries) if is_worth_sorting else None

        def answer(asked: Ints, request: Request) -> None:
            # Taking it out of the dict keeps it from other threads.
            walker = self._idle_walker.pop(answers.k, None) or Walker(tree, rows.space, rows.points, request)
            walker.walk(queries, asked, request)
            if answers.k:
                self._idle_walker = {answers.k: walker}

        batch_size = int(_NS_PER_WALK / plan.ns_per_query) + 1
        answers.in_batches(batch_size, answer, order=order, threaded=_is_worth_threads(queries, plan))

    def _scan(self, queries: Points, answers: Answers, plan: Plan) -> None:
        rows = self._rows

        def sweep(span: slice, asked: Ints, request: Request) -> None:
            best = new_best(asked, request)
            scan(rows.points, span.start, span.stop, queries, rows.kind, rows.p, best, request.found)

        batch_size = min(BATCH_SIZE, int(_NS_PER_SCAN / plan.ns_per_query) + 1)
        self._share_out(sweep, answers, batch_size, threaded=_is_worth_threads(queries, plan))

    def _screen(self, queries: Points, answers: Answers, plan: Plan) -> None:
        rows = self._rows
        screen = rows.screen
        rows.begin_screen  # noqa: B018  (prepared here, where every thread can help)

        def sweep(span: slice, asked: Ints, request: Request) -> None:
            search = new_search(rows.space, rows.points, queries, new_best(asked, request))
            screen_span(rows, screen, search, span, request)

        n_threads = min(thread_count(), screen.most_threads)
        is_short = screen.batch_size * plan.ns_per_query < _NS_PER_SHORT_BATCH
        batch_size = 2 * screen.batch_size if is_short else screen.batch_size
        with serial_blas if screen.uses_blas else nullcontext(), using_threads(n_threads):
            self._share_out(sweep, answers, batch_size, threaded=_is_worth_threads(queries, plan))

    def _visit_cells(self, queries: Points, answers: Answers, plan: Plan) -> None:
        rows = self._rows
        assert self._planner.sketch is not None
        with serial_blas:
            layout = rows.laid_out(self._planner.sketch)
            order = order_by_cell(layout, rows.space, rows.points, queries) if queries.n_rows > STRIP else None
            answer = partial(screen_cells, rows, layout, queries)
            answers.in_batches(BATCH_SIZE, answer, order=order, threaded=_is_worth_threads(queries, plan))

    def _share_out(self, sweep: _Sweep, answers: Answers, batch_size: int, *, threaded: bool) -> None:
        """Pass over all the rows. Threads share the queries, or the rows when queries are few."""
        n_threads = thread_count() if threaded else 1
        has_few_queries = answers.n_queries < _FEWEST_QUERIES_PER_THREAD * n_threads
        has_many_rows = self.n_rows > _FEWEST_ROWS_PER_NEIGHBOUR * max(1, answers.k) * n_threads
        if not (n_threads > 1 and has_few_queries and has_many_rows):
            answers.in_batches(batch_size, partial(sweep, slice(0, self.n_rows)), threaded=n_threads > 1)
            return

        def answer(span: slice) -> Answers:
            part = answers.among(span.stop - span.start)
            part.run(np.arange(answers.n_queries), partial(sweep, span))
            return part

        rows_per_thread = round_up(divide_up(self.n_rows, n_threads), TILE)
        answers.merge(thread_map(answer, spans(self.n_rows, rows_per_thread)))


def _is_worth_threads(queries: Points, plan: Plan) -> bool:
    return queries.n_rows * plan.ns_per_query > NS_WORTH_THREADS
