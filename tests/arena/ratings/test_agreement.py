import random

import pytest

from ratchet.arena.ratings.agreement import agreement, rank_agreement


def pairs_of(**counts):
    choices = [choice for choice, count in counts.items() for _ in range(count)]
    return [(str(number), *choice) for number, choice in enumerate(choices)]


def test_kappa_of_a_table_worked_by_hand():
    found = agreement(pairs_of(AA=20, AB=5, BA=10, BB=15))
    assert (found.compared, found.share, found.kappa) == (50, 0.7, pytest.approx(0.4))
    assert found.kappa_interval == pytest.approx((0.13, 0.66), abs=0.04)


def test_a_few_agreements_are_not_certainty():
    found = agreement(pairs_of(AA=2, BB=2))
    assert found.kappa == 1 and found.kappa_interval[0] < 0.1 and found.share_interval[0] < 0.55


def test_what_cannot_be_known_is_none():
    assert agreement([]).share is None
    assert (agreement(pairs_of(AA=9)).share, agreement(pairs_of(AA=9)).kappa) == (1, None)
    assert agreement([("p", "A", "A"), ("p", "B", "B")]).kappa_interval is None


def test_kappa_intervals_cover_the_truth():
    rng, covered = random.Random(3), 0
    for _ in range(300):
        # The second rater copies the first 60% of the time and otherwise guesses, so kappa is 0.6.
        first = rng.choices(["A", "B", "tie"], k=30)
        pairs = [
            (str(n % 15), c, c if rng.random() < 0.6 else rng.choice(["A", "B", "tie"]))
            for n, c in enumerate(first)
        ]
        low, high = agreement(pairs).kappa_interval
        covered += low <= 0.6 <= high
    assert 0.93 <= covered / 300 <= 0.99


def test_rank_agreement():
    order = {"a": 3, "b": 2, "c": 1}
    assert rank_agreement(order, order | {"d": 9}) == 1
    assert rank_agreement(order, {"a": 1, "b": 2, "c": 3}) == -1
    assert rank_agreement(order, {"a": 2, "b": 3, "c": 1}) == pytest.approx(1 / 3)
    assert rank_agreement(order, {"a": 1, "b": 1}) is None
