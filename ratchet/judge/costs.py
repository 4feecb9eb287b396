"""What the judges cost, and what the dearest of them would have cost alone."""

from msgspec import Struct, field

from ratchet.config.purposes import ModelPurpose


class TierCost(Struct, frozen=True):
    calls: int = 0
    # Nano-dollars.
    cost: int = 0
    # Those of the calls that the response cache answered.
    cached: int = 0


class TierCosts(Struct, frozen=True):
    by_purpose: dict[ModelPurpose, TierCost] = field(default_factory=dict)
    pairs: int = 0
    # An estimate, in nano-dollars, of sending each of those pairs once to the adjudicator and to no other.
    all_ultra: int = 0

    @property
    def total(self) -> int:
        return sum(tier.cost for tier in self.by_purpose.values())

    def with_call(self, purpose: ModelPurpose, cost: int, *, cached: bool) -> "TierCosts":
        so_far = self.by_purpose.get(purpose, TierCost())
        tier = TierCost(so_far.calls + 1, so_far.cost + cost, so_far.cached + cached)
        return TierCosts(self.by_purpose | {purpose: tier}, self.pairs, self.all_ultra)

    def with_pair(self, ultra_cost: int) -> "TierCosts":
        return TierCosts(self.by_purpose, self.pairs + 1, self.all_ultra + ultra_cost)
