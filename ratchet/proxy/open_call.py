"""A call that holds a reservation. It ends exactly once: settled, then recorded."""

from dataclasses import dataclass

from ratchet.config.money import usd_text
from ratchet.ledger.entries import Reservation, Settlement, forfeited, released
from ratchet.providers.upstream import Route
from ratchet.proxy.caller import Caller, Headers
from ratchet.proxy.headers import SIMULATED
from ratchet.traces.grouping import Placement
from ratchet.wire.dialect import Reply
from ratchet.wire.request import Request


@dataclass(slots=True)
class OpenCall:
    request: Request
    route: Route
    caller: Caller
    reservation: Reservation
    placement: Placement | None
    status: int = 502
    reply: Reply | None = None
    # Set only on proof that the provider cannot have billed it.
    free: bool = False
    settlement: Settlement | None = None

    def price(self) -> Settlement:
        usage = self.reply.usage if self.reply else None
        if self.free:
            return released(self.reservation)
        if usage is None:
            return forfeited(self.reservation)
        cost, estimated = self.route.cost(self.request.demand, usage)
        tokens = usage.total_input, usage.total_output
        return Settlement(self.reservation.id, cost, "usage", cost if estimated else 0, *tokens)

    def headers(self) -> Headers:
        headers = [*SIMULATED] if self.route.simulated else []
        if self.placement:
            headers.append((b"x-ratchet-run-id", self.placement.run_id.encode()))
        if self.settlement:
            headers.append((b"x-ratchet-usd", usd_text(self.settlement.amount).encode()))
        return headers
