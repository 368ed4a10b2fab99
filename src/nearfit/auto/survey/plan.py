"""From what is noticed about the rows to how they are held out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from nearfit.auto.holdout import Holdout
from nearfit.auto.intake import Inputs, Intake
from nearfit.auto.lookup import CopySpace
from nearfit.auto.survey import order
from nearfit.auto.survey.calendar import Calendar, times_of
from nearfit.auto.survey.copies import Copies
from nearfit.auto.survey.entities import as_text, codes_of, find_entities, holds_repeated_ids
from nearfit.auto.survey.leaks import find_leaks
from nearfit.auto.target import Target
from nearfit.encoding.roles import UNUSED_ROLES, Role
from nearfit.runtime.arrays import Array, Ints
from nearfit.tables.names import require_name
from nearfit.tables.table import Table, Text, gaps_in

AUTO = "auto"
_FEWEST_MOMENTS = 3
_FEWEST_EARLIER_ROWS = 5
_MOST_ENTITY_COLUMNS = 20
# Whether its latest rows are harder is asked of this many unordered dates, if they have this many values.
_MOST_OTHER_DATES = 2
_FEWEST_OTHER_MOMENTS = 10


@dataclass
class Plan:
    """How to fit and score one table. `survey` fills it in, step by step.

    Attributes
    ----------
    times : list of str
        The columns that order the rows, from the coarsest, if any do.
    other_dates : dict of str to ndarray of shape (n_rows,)
        The moments of columns of dates that run in no order.
    entity : str or None
        The column that says whose each row is. `holdout` holds entities out whole, and `among_known` does not.
    """

    roles: dict[str, Role]
    inputs: Inputs
    target: Target
    y: Array
    holdout: Holdout
    findings: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    other_dates: dict[str, Ints] = field(default_factory=dict)
    entity: str | None = None
    among_known: Holdout | None = None
    copies: tuple[CopySpace, Copies] | None = None

    @property
    def table(self) -> Table:
        """All the columns."""
        return self.inputs.table

    @property
    def time(self) -> str | None:
        """The first of the `times`."""
        return self.times[0] if self.times else None

    def _having(self, *roles: str) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    def _has_features_besides(self, name: str) -> bool:
        return any(role not in UNUSED_ROLES for other, role in self.roles.items() if other != name)

    def judge_running_numbers(self) -> str | None:
        """Drop those that only count the rows. Returns one that the target follows, which is then an order."""
        followed = None
        for name in self._having("number", "identifier"):
            values = self.table.columns[name]
            if not (isinstance(values, np.ndarray) and order.is_running_number(values)):
                continue
            in_order = self.y[np.argsort(values)]
            if not self._has_features_besides(name):
                self.roles[name] = self.roles[name] if order.is_named_as_a_count(name) else "number"
            elif self.target.looks_sorted(in_order):
                self.roles[name] = "identifier"
                self.findings.append(
                    f"The running number {name!r} only shows that the rows were sorted by the target. It is left out."
                )
            elif order.is_named_as_a_count(name):
                self.roles[name] = "identifier"
            elif order.follows_the_order(in_order, self.target):
                self.roles[name] = "number"
                followed = followed or name
        return followed

    def _entity_codes(self) -> Iterator[Ints]:
        """The codes of whatever the rows might belong to."""
        if self.holdout.groups is not None:
            yield self.holdout.groups
        candidates = (codes_of(self.table.columns[name]) for name in self._having("category", "number"))
        yield from islice((codes for codes in candidates if codes is not None), _MOST_ENTITY_COLUMNS)

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self.table, self._entity_codes())

    def find_time(self) -> list[str]:
        """The first column of dates that runs in the rows' order, or else the numbers that tell the time, if any."""
        for name in self._having("date"):
            times = times_of(self.table, [name])
            if order.runs_down_the_table(times) or order.runs_within(times, self._entity_codes()):
                return [name]
        return self._calendar.order()

    def named_time(self, wanted: str) -> list[str]:
        """The column that the user says orders the rows, and any finer ones, such as the month after a year."""
        if not self.table.columns:
            raise ValueError(f"The rows have no columns, so none is {wanted!r} to order them by.")
        name = require_name(wanted, list(self.table.columns))
        cells = self.table.columns[name]
        if isinstance(cells, Text) or gaps_in(cells).all():
            raise ValueError(f"The column {name!r} must hold dates or numbers to order the rows by.")
        return self._calendar.with_finer(name)

    def order_by(self, names: list[str]) -> None:
        """Choose and score forwards along some columns, from the coarsest, if they have enough moments."""
        moments = order.moments_of(times_of(self.table, names))
        title = " with ".join(map(repr, names))
        forwards = replace(self.holdout, moments=moments)
        n_moments = int(moments.max()) + 1
        folds = forwards.scoring_folds() if n_moments >= _FEWEST_MOMENTS else []
        if not folds or len(folds[-1][0]) < _FEWEST_EARLIER_ROWS:
            self.findings.append(
                f"{title} orders the rows, but has too few values ({n_moments:,}) to hold any out. Rows were held out "
                "without regard to it, so the estimate is for rows like these and not for later ones."
            )
            return
        self.times, self.holdout = names, forwards
        self.findings.append(
            f"{title} orders the rows, so each held-out row was predicted from earlier ones only. If new rows will not "
            "be later ones, set the time to none."
        )

    def note_other_dates(self) -> None:
        """List the dates whose latest rows may be harder to predict."""
        readings = [[name] for name in self._having("date")] or [self._calendar.possible_order()]
        for names in filter(None, readings[:_MOST_OTHER_DATES]):
            moments = order.moments_of(times_of(self.table, names))
            if moments.max() >= _FEWEST_OTHER_MOMENTS:
                self.other_dates[names[0]] = moments

    def _read_as_text(self, name: str, role: Role) -> None:
        self.roles[name] = role
        columns = self.table.columns | {name: as_text(self.table.columns[name])}
        self.inputs = replace(self.inputs, table=Table(self.table.n_rows, columns))

    def read_codes_as_categories(self) -> None:
        """Whole numbers that are named as IDs, and repeat, have no size."""
        for name in self._having("number"):
            if holds_repeated_ids(name, self.table.columns[name]):
                self._read_as_text(name, "category")

    def hold_out_entities(self) -> None:
        """If a column is a repeated identifier, keep it from the main model, and hold its rows out together."""
        groups = self.holdout.groups
        values = self.target.for_means(self.y)[:, 0]
        found = find_entities(self.table, self.roles, values, groups, self.holdout.moments)
        if found is None or not self._has_features_besides(found[0]):
            return
        self.entity, codes = found
        self._read_as_text(self.entity, "entity")
        self.among_known = replace(self.holdout, groups=None)
        self.holdout = replace(self.holdout, groups=codes if groups is None else groups)

    def hold_out_copies(self) -> None:
        """If some rows are copies of others, hold them out together."""
        self.copies = CopySpace.of(self.inputs, self.roles).find_copies(self.inputs, self.y, self.target)
        if self.copies is None:
            return
        _, copies = self.copies
        self.holdout = replace(self.holdout, groups=copies.sets)
        n_extra = len(self.y) - int(copies.sets.max()) - 1
        self.findings.append(
            f"{n_extra:,} rows ({n_extra / len(self.y):.0%}) are {'copies' if copies.are_exact else 'near-copies'} of "
            "others. They were held out together, so the estimate is for rows that have no copy among these."
        )

    def look_over(self, time: str | None, *, is_a_table: bool, running_number: str | None = None) -> None:
        """Settle how rows are held out, and look for leaks. The user's own splits are never overruled."""
        named_time = [] if time in (AUTO, None) else self.named_time(str(time))
        if self.holdout.given and named_time:
            raise ValueError("The splits in cv already say how rows are held out, so time cannot name a column too.")
        if not self.holdout.given:
            counter = [running_number] if running_number else []
            found_time = (self.find_time() or counter) if time == AUTO else named_time
            if found_time:
                self.order_by(found_time)
            elif time == AUTO:
                self.note_other_dates()
            if is_a_table:
                self.hold_out_entities()
            if self.holdout.rows_are_independent:
                self.hold_out_copies()
        if is_a_table:
            self.read_codes_as_categories()
        roles_but_time = {name: role for name, role in self.roles.items() if name not in self.times}
        self.findings += find_leaks(self.table, roles_but_time, self.y, self.target)


def survey(intake: Intake, inputs: Inputs, target: Target, y: Array, holdout: Holdout, time: str | None) -> Plan:
    """The plan for some training rows. `holdout` has what the user said."""
    plan = Plan(dict(intake.roles), inputs, target, y, holdout)
    # The columns of a vector are fixed, and are used as they are.
    is_a_table = not intake.width
    plan.look_over(time, is_a_table=is_a_table, running_number=plan.judge_running_numbers() if is_a_table else None)
    return plan
