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
from nearfit.search.dense.skipping.layout import Layout, lay_out
from nearfit.search.dense.skipping.probe import Sketch
from nearfit.search.dense.space import Space, fit_space
from nearfit.search.dense.tiles import InstructionSet
from nearfit.search.dense.tree import Tree, build_tree


class DenseRows:
    """`readable` rows of shape (n_rows, width), under one kind of distance."""

    def __init__(self, X: Array, kind: int, p: float, device: Device | None) -> None:
        self.kind = kind
        self.p = p
        self.device = device
        self.points = points_of(X, kind)
        self.layout: Layout | None = None

    @cached_property
    def space(self) -> Space:
        """The coordinates of the screen and the tree."""
        return fit_space(self.points, self.kind, self.p)

    @cached_property
    def instruction_set(self) -> InstructionSet | None:
        """What multiplies these rows on the processor, if products give their distances."""
        if self.device is not None or self.kind not in (EUCLIDEAN, COSINE):
            return None
        return choose_instruction_set(self.points.width)

    @cached_property
    def screen(self) -> Screen:
        """The fastest screen for these rows."""
        if self.device is not None:
            return torch_screen(self.device)
        return GAP_SCREEN if self.instruction_set is None else product_screen(self.instruction_set)

    def laid_out(self, sketch: Sketch) -> Layout:
        """The rows stored by cell. They take the place of the screen's codes."""
        assert self.instruction_set is not None and self.instruction_set.packing is not None
        if self.layout is None:
            vars(self).pop("begin_screen", None)
            self.layout = lay_out(self.space, self.points, sketch.prefix, sketch.centres, self.instruction_set.packing)
        return self.layout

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
