"""The two measures of evidence: `e_value` proves, and `odds` only steers the spending."""

from functools import lru_cache
from typing import NamedTuple


class Counts(NamedTuple):
    candidate_hits: int
    candidate_samples: int
    control_hits: int
    control_samples: int


# (rate with the edit, rate without, stake). Any stakes that sum to 1 give a valid test; these make it
# quickest on a clean break, and next on damage that shows half the time in a noisy golden.
_BETS = (
    (1.0, 0.0, 0.38),
    (0.97, 0.15, 0.15),
    (0.8, 0.02, 0.06),
    (0.8, 0.2, 0.06),
    (0.5, 0.005, 0.10),
    (0.58, 0.17, 0.20),
    (0.97, 0.45, 0.05),
)
# (rate, weight): how often a golden shows a sign with no edit at all.
_NOISE = ((0.02, 0.25), (0.1, 0.25), (0.2, 0.22), (0.35, 0.12), (0.5, 0.07), (0.75, 0.04), (0.97, 0.05))
# (share, weight): how many of the otherwise clean replays a bad edit spoils.
_ANY_DAMAGE = ((0.99, 0.45), (0.8, 0.25), (0.5, 0.3))
_GLARING_DAMAGE = ((0.99, 0.7), (0.9, 0.3))
# Past this noise an edit has little left to break.
_MOST_NOISE = 0.5


def _likelihood(rate: float, hits: int, samples: int) -> float:
    return rate**hits * (1 - rate) ** (samples - hits)


@lru_cache(maxsize=4096)
def e_value(candidate_hits: int, control_hits: int, pairs: int) -> float:
    """What a stake of 1 has grown to by betting, pair after pair, that the sign follows the edit.

    Each bet is the likelihood ratio of its two rates against their mean. When the candidate's true rate
    is no higher than the control's, one pair multiplies it by at most (1 + u)(1 - u) <= 1 on average, so
    by Ville's inequality it ever reaches x with probability at most 1/x, however often one looks.
    """
    return sum(
        stake
        * _likelihood(new, candidate_hits, pairs)
        * _likelihood(old, control_hits, pairs)
        / _likelihood((new + old) / 2, candidate_hits + control_hits, 2 * pairs)
        for new, old, stake in _BETS
    )


@lru_cache(maxsize=4096)
def odds(counts: Counts, *, glaring: bool) -> float:
    """How much better damage explains the counts than noise does; `glaring` admits only near-total damage."""
    hits, samples = counts.candidate_hits, counts.candidate_samples
    noise = damage = 0.0
    for rate, weight in _NOISE:
        controls = weight * _likelihood(rate, counts.control_hits, counts.control_samples)
        noise += controls * _likelihood(rate, hits, samples)
        if rate <= _MOST_NOISE:
            damage += controls * sum(
                chance * _likelihood(rate + (1 - rate) * share, hits, samples)
                for share, chance in (_GLARING_DAMAGE if glaring else _ANY_DAMAGE)
            )
    return damage / noise
