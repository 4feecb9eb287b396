"""Which caps apply to a claim, and the accounts that they are counted in.

An account's name holds its period, so a new day is simply a new account and nothing ever resets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import NamedTuple, Self
from urllib.parse import quote
from zoneinfo import ZoneInfo

from ratchet.config.money import to_nano
from ratchet.config.purposes import Purpose
from ratchet.config.settings import Settings
from ratchet.ledger.entries import Claim, Key

DAILY = "daily"
BENCH = "bench"
REPLAYS = "replays"


class Limit(NamedTuple):
    account: str
    # None where the account is only counted.
    cap: int | None
    # What `ratchet cap raise` names; empty where it cannot be raised.
    scope: str
    label: str
    resets: date | None


def purpose_scope(purpose: str) -> str:
    return f"purpose:{purpose}"


def key_scope(name: str) -> str:
    return f"key:{name}"


def account(scope: str, period: object, simulated: bool) -> str:
    """Simulated money has books of its own, under the same caps."""
    return f"{'sim' if simulated else 'usd'}/{period}/{scope}"


@dataclass(frozen=True)
class Caps:
    daily: int | None = None
    bench: int | None = None
    purposes: Mapping[Purpose, int] = field(default_factory=dict)
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))

    @classmethod
    def of(cls, settings: Settings) -> Self:
        daily = to_nano(settings.ratchet_daily_usd_cap)
        purposes = {purpose: to_nano(usd) for purpose, usd in settings.ratchet_purpose_usd_caps.items()}
        # Strangers spend under this one, and must not be able to starve the operator's agents.
        purposes.setdefault("simulate", daily // 5)
        return cls(
            daily, to_nano(settings.ratchet_bench_usd_cap), purposes, ZoneInfo(settings.ratchet_budget_tz)
        )

    def day_of(self, now: float) -> date:
        return datetime.fromtimestamp(now, self.zone).date()

    def start_of(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone)

    def reset_time(self, limit: Limit) -> datetime | None:
        return self.start_of(limit.resets) if limit.resets else None

    def limits(self, claim: Claim, day: date) -> list[Limit]:
        simulated = claim.simulated
        limits = [self.daily_limit(day, simulated), self.purpose_limit(claim.purpose, day, simulated)]
        if claim.purpose == "bench":
            limits.append(self.bench_limit(simulated))
        if claim.replay:
            limits.append(Limit(account(REPLAYS, day, simulated), None, "", "replays", None))
        if claim.key:
            limits += key_limits(claim.key, day, simulated)
        if envelope := claim.envelope:
            # Quoted, since a reservation lists its accounts with spaces between them.
            name = account(f"envelope:{quote(envelope.id)}", "all", simulated)
            limits.append(Limit(name, envelope.cap, "", envelope.label, None))
        return limits

    def daily_limit(self, day: date, simulated: bool) -> Limit:
        label = "the daily cap (RATCHET_DAILY_USD_CAP)"
        return Limit(account(DAILY, day, simulated), self.daily, DAILY, label, day + timedelta(days=1))

    def purpose_limit(self, purpose: Purpose, day: date, simulated: bool) -> Limit:
        scope, cap = purpose_scope(purpose), self.purposes.get(purpose)
        label = f"the daily cap on {purpose} calls (RATCHET_PURPOSE_USD_CAPS)"
        return Limit(account(scope, day, simulated), cap, scope, label, day + timedelta(days=1))

    def bench_limit(self, simulated: bool) -> Limit:
        label = "the all-time bench cap (RATCHET_BENCH_USD_CAP)"
        return Limit(account(BENCH, "all", simulated), self.bench, "", label, None)


def key_limits(key: Key, day: date, simulated: bool) -> list[Limit]:
    scope = key_scope(key.name)
    today, this_month = account(scope, day, simulated), account(scope, f"{day:%Y-%m}", simulated)
    next_month = (day.replace(day=1) + timedelta(days=32)).replace(day=1)
    return [
        Limit(today, key.daily_cap, scope, f"the daily cap of the key {key.name}", day + timedelta(days=1)),
        Limit(this_month, key.monthly_cap, scope, f"the monthly cap of the key {key.name}", next_month),
    ]
