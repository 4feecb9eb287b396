"""Names what a replay showed, so that both arms are asked the same question.

A finding may show in any turn of a whole replay, but only in that turn of a replay of one. Counted alike,
noise would seem to follow the edit. So a finding has a sign for each turn, and one for the whole golden.
"""

from ratchet.gate.assess import Observation
from ratchet.gate.sampling.model import Arm, Weight


def key_of(sign: str) -> str:
    return sign.partition("\n")[2]


class Signs:
    def __init__(self) -> None:
        self._weights: dict[str, Weight] = {}
        self._turns: dict[str, int | None] = {}
        # The signs under test, for each golden's finding.
        self._raised: dict[tuple[str, str], set[str]] = {}

    def weight(self, sign: str) -> Weight:
        """A sign that only stored controls have shown is of no known weight."""
        return self._weights.get(sign, "hint")

    def turn(self, sign: str) -> int | None:
        return self._turns.get(sign)

    def of(self, golden_id: str, arm: Arm, seen: Observation) -> frozenset[str]:
        """A control has every sign that could come under test, and a candidate only those that are."""
        turns_of = {finding.key: finding.turns for finding in seen.findings}
        shown: set[str] = set()
        for key, weight in seen.signs.items():
            whole = f"{golden_id}\n{key}"
            by_turn = {f"{golden_id} {turn}\n{key}": turn for turn in turns_of.get(key, ())}
            signs = {whole, *by_turn}
            self._turns |= by_turn
            for sign in signs:
                self._weights.setdefault(sign, weight)
            if arm == "candidate":
                raised = self._raised.setdefault((golden_id, key), set())
                if raised.isdisjoint(signs):
                    # One that has left its first turn is tested anew, on whole replays.
                    raised.update(by_turn if len(by_turn) == 1 and not raised else [whole])
                signs &= raised
            shown |= signs
        return frozenset(shown)
