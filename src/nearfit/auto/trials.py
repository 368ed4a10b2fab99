"""Tune the members without each fold, and have them read its rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nearfit.auto.blend import surroundings
from nearfit.auto.blending import Readings
from nearfit.auto.intake import WHOLE
from nearfit.auto.members.base import Member
from nearfit.auto.members.registry import MEMBERS
from nearfit.auto.members.vote import Vote
from nearfit.auto.preparation import Preparation, Prepared
from nearfit.auto.task import Task
from nearfit.runtime import progress
from nearfit.runtime.arrays import Floats, Ints
from nearfit.runtime.threads import thread_count, thread_map, using_threads
from nearfit.selection.folds import Fold, sample_rows

Item = TypeVar("Item")
Result = TypeVar("Result")

# Above this many rows only two members are fitted at once, to bound the memory.
_MANY_ROWS = 200_000
_MOST_HELD_OUT_ROWS = 20_000
_FEWEST_HELD_OUT_ROWS = 2000
_MOST_HELD_OUT_SCORES = 1 << 20
# The members of the last folds are kept until they have this many held-out rows between them.
_ROWS_OF_KEPT_FOLDS = 1000
# Choosing copies its rows, so it takes only this much of a mapped file.
_MAPPED_BYTES = 1 << 30


class Scored(NamedTuple):
    """What members that were tuned without some rows made of them."""

    rows: Ints  # (n_rows,)
    readings: Readings
    baseline: Floats  # (n_rows, n_scores)
    surroundings: Floats  # (n_rows, n_signals)


class Trial(NamedTuple):
    """The members of one fold, and what they were prepared with."""

    members: list[Member]
    preparation: Preparation
    n_rows: int
    held_out: Ints  # the rows that they were tuned without


def side_by_side(work: Callable[[Item], Result], jobs: Sequence[Item], task: Task, title: str) -> list[Result]:
    """Run jobs on the allowed threads. Threads that the jobs leave over are shared among them."""
    n_threads = thread_count()
    at_once = max(1, min(len(jobs), n_threads if task.n_rows <= _MANY_ROWS else 2, n_threads))
    with progress.task(title, len(jobs)) as advance:

        def run(job: Item) -> Result:
            with using_threads(n_threads // at_once):
                result = work(job)
            advance(1)
            return result

        with using_threads(at_once):
            return thread_map(run, jobs)


def affordable(task: Task, folds: list[Fold]) -> list[Fold]:
    """The folds, with no more held-out rows than are worth scoring and no more mapped rows than can be copied."""
    most = min(_MOST_HELD_OUT_ROWS, max(_FEWEST_HELD_OUT_ROWS, _MOST_HELD_OUT_SCORES // task.target.n_scores))
    most_training_rows = task.n_rows
    vectors = task.inputs.blocks.get(WHOLE)
    if isinstance(vectors, np.memmap):
        most_training_rows = _MAPPED_BYTES // vectors.strides[0]
    return [
        (train[sample_rows(len(train), most_training_rows)], test[sample_rows(len(test), most // len(folds) + 1)])
        for train, test in folds
    ]


def kinds_of(members: Sequence[Member]) -> list[type[Member]]:
    """The distinct kinds of some members, in their order."""
    return list(dict.fromkeys(map(type, members)))


def teams_of(kinds: Sequence[type[Member]]) -> list[list[type[Member]]]:
    """The kinds in jobs, the slowest first. Those that share their tuning are one job."""
    teams: dict[object, list[type[Member]]] = {}
    for kind in kinds:
        teams.setdefault(kind.team or kind, []).append(kind)
    return sorted(teams.values(), key=lambda team: -team[0].slowness)


def read(members: Sequence[Member], rows: Prepared) -> Readings:
    """Each member's readings. The widest search is made first, so that the others can reuse it."""
    return {member.label: member.predict(rows) for member in sorted(members, key=lambda own: -own.n_neighbours)}


def score_folds(task: Task, folds: list[Fold], kinds: Sequence[type[Member]]) -> tuple[list[Trial], Scored]:
    """Tune some kinds of member without each fold. Returns the last few folds', and all the held-out readings."""
    n_kept = math.ceil(_ROWS_OF_KEPT_FOLDS / len(folds[-1][1]))
    kept_members: dict[int, list[Member]] = {number: [] for number in range(len(folds))[-n_kept:]}

    def prepare(fold: Fold) -> Task:
        training = task.take(fold[0])
        _ = training.rows
        return training

    trainings = side_by_side(prepare, folds, task, "Encoding")

    def tune_and_read(job: tuple[list[type[Member]], int]) -> tuple[Readings, Floats | None]:
        team, number = job
        training = trainings[number]
        members = [member for kind in team for member in kind.tune(training)]
        if number in kept_members:
            kept_members[number].extend(members)
        rows = training.preparation.apply(task.inputs.take(folds[number][1]))
        readings = read(members, rows)
        return readings, surroundings(members, rows) if Vote in team and task.target.has_intervals else None

    jobs = [(team, number) for team in teams_of(kinds) for number in range(len(folds))]
    readings_of: list[Readings] = [{} for _ in folds]
    surroundings_of: list[Floats] = [np.zeros((len(test), 2)) for _, test in folds]
    for (_, number), (readings, found) in zip(jobs, side_by_side(tune_and_read, jobs, task, "Tuning"), strict=True):
        readings_of[number] |= readings
        surroundings_of[number] = surroundings_of[number] if found is None else found

    # A small fold can lack a member.
    shared_labels = set.intersection(*map(set, readings_of))
    trials = []
    for number, tuned in kept_members.items():
        members = sorted((own for own in tuned if own.label in shared_labels), key=lambda own: MEMBERS.index(type(own)))
        trials.append(Trial(members, trainings[number].preparation, trainings[number].n_rows, folds[number][1]))
    if not members:
        raise ValueError(f"None of the members {', '.join(task.settings.members)} can be fitted on these rows.")
    baselines = [
        np.tile(task.target.baseline(task.y[train], task.weights_of(train)), (len(test), 1)) for train, test in folds
    ]
    scored = Scored(
        rows=np.concatenate([test for _, test in folds]),
        readings={own.label: np.concatenate([each[own.label] for each in readings_of], axis=1) for own in members},
        baseline=np.concatenate(baselines),
        surroundings=np.concatenate(surroundings_of),
    )
    return trials, scored
