"""Ratings with 95% intervals, from games."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ratchet.arena.ratings.fit import Array, Table
from ratchet.arena.ratings.spread import estimate

MEAN = 1000
POINTS = 400 / math.log(10)
# The prior's standard deviation, in points.
PRIOR = 400.0
# Stands in for no prior, so that the equations have one solution.
_NO_PRECISION = 1e-6
# In log odds for a whole unit of length gap, which is an answer against an empty one.
_LENGTH_PRIOR = 4.0
# Gaps are rounded to this many steps a unit, so that the table stays small however many games there are.
_LENGTH_STEPS = 20


class Game(NamedTuple):
    a: str
    b: str
    # For a: 1 is a win, 0.5 a tie and 0 a loss.
    score: float
    # Games on one prompt are resampled together.
    prompt: str
    # Of a's answer and b's, in any one unit. Only `control_length` reads them.
    lengths: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Rating:
    model: str
    # None with no game.
    rating: float | None = None
    # None with fewer than two prompts.
    interval: tuple[float, float] | None = None
    wins: int = 0
    losses: int = 0
    ties: int = 0
    prompts: int = 0
    # From 1. No chain of games links models of different groups, so their ratings cannot be compared.
    group: int | None = None
    # The models that the games cannot tell from this one, by the interval of the difference. Best first.
    too_close_to: tuple[str, ...] = ()


def rate(
    games: Iterable[Game],
    models: Iterable[str] = (),
    *,
    seed: int = 0,
    prior: float | None = PRIOR,
    control_length: bool = False,
) -> list[Rating]:
    """Best first, and then those of `models` that have no game. The order of games does not matter."""
    counted = [game for game in games if game.a != game.b]
    rated = sorted({model for game in counted for model in (game.a, game.b)})
    unrated = [Rating(model) for model in dict.fromkeys(models) if model not in rated]
    if not counted:
        return unrated
    scores: dict[str, Counter[float]] = defaultdict(Counter)
    prompts: dict[str, set[str]] = defaultdict(set)
    for game in counted:
        for model, score in ((game.a, game.score), (game.b, 1 - game.score)):
            scores[model][score] += 1
            prompts[model].add(game.prompt)
    # The added games keep a handful of ties from passing for certainty.
    tie_share = sum(game.score == 0.5 for game in counted) / (len(counted) + 4)
    fitted = estimate(tabulate(counted, rated, prior, control_length), tie_share, seed)
    contrast = dict(zip(rated, _against_the_mean(len(rated), len(fitted.values)), strict=True))
    strength = {model: float(contrast[model] @ fitted.values) for model in rated}
    order = sorted(rated, key=lambda model: -round(strength[model], 6))
    group = _groups(order, counted)

    def too_close(one: str, other: str) -> bool:
        margin = fitted.margin(contrast[one] - contrast[other], min(len(prompts[one]), len(prompts[other])))
        return group[one] != group[other] or margin is None or abs(strength[one] - strength[other]) <= margin

    def rating(model: str) -> Rating:
        centre, margin = MEAN + strength[model], fitted.margin(contrast[model], len(prompts[model]))
        return Rating(
            model,
            centre,
            None if margin is None else (centre - margin, centre + margin),
            wins=scores[model][1],
            losses=scores[model][0],
            ties=scores[model][0.5],
            prompts=len(prompts[model]),
            group=group[model],
            too_close_to=tuple(other for other in order if other != model and too_close(model, other)),
        )

    return [*map(rating, order), *unrated]


def tabulate(games: Sequence[Game], models: Sequence[str], prior: float | None, lengths: bool) -> Table:
    """A parameter for each model, and with `lengths` a last one for the judges' taste for length."""
    place = {model: index for index, model in enumerate(models)}
    seats = np.array([(place[game.a], place[game.b], _gap(game) if lengths else 0) for game in games])
    rows, row_of = np.unique(seats, axis=0, return_inverse=True)
    prompts, prompt_of = np.unique([game.prompt for game in games], return_inverse=True)
    played, scored = np.zeros((2, len(prompts), len(rows)))
    np.add.at(played, (prompt_of, row_of.ravel()), 1)
    np.add.at(scored, (prompt_of, row_of.ravel()), [game.score for game in games])
    identity = np.eye(len(models))
    design = identity[rows[:, 0]] - identity[rows[:, 1]]
    precision = np.full(len(models), _NO_PRECISION if prior is None else (POINTS / prior) ** 2)
    if lengths:
        design = np.column_stack([design, rows[:, 2] / _LENGTH_STEPS])
        precision = np.append(precision, _LENGTH_PRIOR**-2)
    return Table(design, played, scored, precision)


def _gap(game: Game) -> int:
    first, second = game.lengths
    return round(_LENGTH_STEPS * (first - second) / max(first + second, 1))


def _against_the_mean(models: int, parameters: int) -> Array:
    """For each model, the weights on the parameters that give its points above the mean."""
    weights = np.zeros((models, parameters))
    weights[:, :models] = POINTS * (np.eye(models) - 1 / models)
    return weights


def _groups(order: Sequence[str], games: Sequence[Game]) -> dict[str, int]:
    linked = {model: frozenset([model]) for model in order}
    for a, b in {(game.a, game.b) for game in games}:
        joined = linked[a] | linked[b]
        linked.update(dict.fromkeys(joined, joined))
    distinct = list(dict.fromkeys(linked.values()))
    return {model: distinct.index(linked[model]) + 1 for model in order}
