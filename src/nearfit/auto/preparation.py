"""From `Inputs` to the numbers that members work on, by summaries of one training set."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from nearfit.auto.intake import Inputs, Intake
from nearfit.encoding.columns import TableColumns
from nearfit.encoding.media import MediaEncoder
from nearfit.runtime.arrays import Floats, Ints, Matrix

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Prepared:
    """Rows that are ready for the members.

    Attributes
    ----------
    readings : ndarray of shape (n_channels, n_rows)
        The table, from which each `Encoding` makes its features.
    blocks : dict of str to matrix of shape (n_rows, width)
        Vectors, objects, and encoded text and images.
    """

    readings: Floats
    blocks: dict[str, Matrix]
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.readings.shape[1])

    def take(self, rows: Ints) -> Self:
        """A copy of some of the rows."""
        return type(self)(self.readings[:, rows], {name: block[rows] for name, block in self.blocks.items()})

    def once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """The result of work on these rows that several members need."""
        if key not in self._shared:
            self._shared.setdefault(key, work())  # If two threads both did it, the first result stands.
        return cast(Result, self._shared[key])


@dataclass(frozen=True, eq=False)
class Preparation:
    """What one training set showed of its columns, text and images."""

    columns: TableColumns
    media: dict[str, MediaEncoder]

    @classmethod
    def learn(cls, intake: Intake, inputs: Inputs, columns: TableColumns) -> Self:
        """Fit the encoders of text and images on the training rows that gave these columns."""
        return cls(
            columns, {name: copy.copy(encoder).learn(inputs.blocks[name]) for name, encoder in intake.media.items()}
        )

    def finish_blocks(self, inputs: Inputs) -> dict[str, Matrix]:
        """The blocks, with text and images in their final form."""
        return {
            name: self.media[name].finish(block) if name in self.media else block
            for name, block in inputs.blocks.items()
        }

    def apply(self, inputs: Inputs) -> Prepared:
        """Prepare rows to be predicted."""
        return Prepared(self.columns.read(inputs.table), self.finish_blocks(inputs))
