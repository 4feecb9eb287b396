"""Bradley-Terry as a logistic regression, fitted to many resamples of the prompts at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MAX_STEPS = 200
_TOLERANCE = 1e-5
# Each row of the design has a square of products, which for a large pool come to gigabytes in all.
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Table:
    """Games that look alike to the model share a row of `design`."""

    # Rows by parameters.
    design: Array
    # Prompts by rows: how many games, and what the row's first model scored in them.
    played: Array
    scored: Array
    # Of each parameter's normal prior, which is centred on zero.
    precision: Array


def fit(table: Table, weights: Array, start: Array) -> Array:
    """The most probable parameters for each row of `weights`, which says how often each prompt counts."""
    played, scored = weights @ table.played, weights @ table.scored
    values = np.tile(start, (len(weights), 1))
    for _ in range(_MAX_STEPS):
        chance = _chance(values @ table.design.T)
        slope = (scored - played * chance) @ table.design - values * table.precision
        curvature = _curvature(table.design, played * chance * (1 - chance))
        step = np.linalg.solve(curvature + np.diag(table.precision), slope[..., None])[..., 0]
        # A full Newton step can overshoot on a sweep. Shortened like this, it always improves the fit.
        reach = np.abs(step @ table.design.T).max(axis=1, keepdims=True) + 1e-12
        values += step * np.log1p(reach) / reach
        if reach.max() < _TOLERANCE:
            break
    return values


def information(table: Table, values: Array) -> Array:
    """What the games would tell about the parameters if each were independent, and none a tie."""
    chance = _chance(table.design @ values)
    weights: Array = table.played.sum(axis=0) * chance * (1 - chance)
    return (table.design.T * weights) @ table.design


def _chance(log_odds: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _curvature(design: Array, weights: Array) -> Array:
    """For each row of `weights`, the weighted sum of each design row's outer product with itself."""
    size = design.shape[1]
    total = np.zeros((len(weights), size * size))
    for start in range(0, len(design), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        total += weights[:, part] @ (design[part, :, None] * design[part, None, :]).reshape(-1, size * size)
    return total.reshape(-1, size, size)
