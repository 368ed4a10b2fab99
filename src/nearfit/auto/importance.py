"""How much the held-out loss rises when a column is shuffled."""

from collections.abc import Sequence

import numpy as np

from nearfit.auto.blending import Recipe
from nearfit.auto.hybrids import Mixer
from nearfit.auto.members.views import links_to_target
from nearfit.auto.task import Task
from nearfit.auto.trials import Trial, read, side_by_side
from nearfit.encoding.columns import Encoding
from nearfit.encoding.styles import WEIGHTED
from nearfit.runtime.arrays import Floats

# The predictions that may be spent: so many for each training row, within limits. That keeps it a small part of a fit.
_PER_TRAINING_ROW = 1.5
_FEWEST_PREDICTIONS = 5000
_MOST_PREDICTIONS = 60_000
_FEWEST_ROWS = 100
_MOST_ROWS = 4000
_MOST_COLUMNS = 60


def _candidates(task: Task, names: list[str]) -> list[int]:
    """The places of the columns to shuffle. Of very many, those that each say most about the target."""
    if len(names) <= _MOST_COLUMNS:
        return list(range(len(names)))
    encoding = Encoding.in_style(task.preparation.columns, WEIGHTED)
    strongest_first = [encoding.sources[place].name for place in np.argsort(-links_to_target(task, encoding))]
    leading = list(dict.fromkeys([*task.intake.media, *strongest_first]))[:_MOST_COLUMNS]
    return [names.index(name) for name in leading]


def importances(task: Task, trials: Sequence[Trial], recipe: Recipe) -> dict[str, float]:
    """The rise in log loss or squared error for each column, largest first. Each trial is judged on its own fold."""
    mixer = Mixer.of(task.intake)
    if mixer is None or not mixer.in_table:
        return {}
    candidates = _candidates(task, mixer.names)
    n_predictions = np.clip(_PER_TRAINING_ROW * task.n_rows, _FEWEST_PREDICTIONS, _MOST_PREDICTIONS)
    n_rows = int(np.clip(n_predictions / (len(candidates) + 1), _FEWEST_ROWS, _MOST_ROWS)) // len(trials) + 1

    def losses_of(trial: Trial) -> tuple[Floats, Floats]:
        """Some rows' losses, of shape (1 + n_candidates, n_rows): as they are, then with each column shuffled."""
        rng = np.random.default_rng(task.settings.seed)
        rows = np.resize(rng.permutation(trial.held_out), n_rows)
        # The same rows give the shuffled cells, in a new order each time that they come round.
        sources = np.tile(rows[:, None], (1 + len(candidates), 1, len(mixer.names)))
        sources[np.arange(1, len(sources)), :, candidates] = rng.permutation(rows)
        distinct, places = np.unique(sources.reshape(-1, len(mixer.names)), axis=0, return_inverse=True)
        hybrids = trial.preparation.apply(mixer.mixed(task.inputs, distinct))
        readings = read([member for member in trial.members if member.label in recipe.kept], hybrids)
        outputs = task.target.outputs(recipe.scores(readings))[places.ravel()]
        losses = task.target.losses(outputs, np.tile(task.y[rows], len(sources)))[task.target.choosing_loss]
        return losses.reshape(len(sources), n_rows), task.row_weights[rows]

    losses, weights = (np.hstack(own) for own in zip(*side_by_side(losses_of, trials, task, "Shuffling"), strict=True))
    rises = np.average(losses[1:] - losses[0], axis=1, weights=weights)
    return {mixer.names[candidates[place]]: float(rises[place]) for place in np.argsort(-rises, kind="stable")}
