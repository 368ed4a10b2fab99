"""A dense index's rows, and what is built from them once a search needs it."""

from functools import cached_property

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.search.dense.distances import points_of
from nearfit.search.dense.gaps import GAP_SCREEN
from nearfit.search.dense.gpu import Device, torch_screen
from nearfit.search.dense.points import COSINE, EUCLIDEAN
from nearfit.search.dense.processor import choose_instruction_set
from nearfit.search.dense.products import product_screen
from nearfit.search.dense.screen import Begin, Screen
from nearfit.search.dense.space import Space, fit_space
from nearfit.search.dense.tree import Tree, build_tree


class DenseRows:
    """`readable` rows of shape (n_rows, width), under one kind of distance."""

    def __init__(self, X: Array, kind: int, p: float, device: Device | None) -> None:
        self.kind = kind
        self.p = p
        self.device = device
        self.points = points_of(X, kind)

    @cached_property
    def space(self) -> Space:
        """The coordinates of the screen and the tree."""
        return fit_space(self.points, self.kind, self.p)

    @cached_property
    def screen(self) -> Screen:
        """The fastest screen for these rows."""
        if self.device is not None:
            return torch_screen(self.device)
        if self.kind in (EUCLIDEAN, COSINE):
            return product_screen(choose_instruction_set(self.points.width))
        return GAP_SCREEN

    @cached_property
    def begin_screen(self) -> Begin:
        """The screen, prepared."""
        return self.screen.prepare(self.space, self.points)

    @cached_property
    def tree(self) -> Tree:
        """A tree over all the rows."""
        return build_tree(self.space, self.points, np.arange(self.points.n_rows))

    @property
    def has_screen(self) -> bool:
        """Whether the screen is prepared already."""
        return "begin_screen" in vars(self)

    @property
    def has_tree(self) -> bool:
        """Whether the tree is built already."""
        return "tree" in vars(self)
