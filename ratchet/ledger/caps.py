"""Which caps apply to a claim, and the accounts that they are counted in.

An account's name holds its period, so a new day is simply a new account and nothing ever resets.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import NamedTuple, Self
from urllib.parse import quote
from zoneinfo import ZoneInfo

from msgspec import Struct

from ratchet.config.purposes import PURPOSES, Purpose
from ratchet.config.settings import Settings
from ratchet.ledger.models import Claim, Key
from ratchet.ledger.users import UNNAMED
from ratchet.util.money import to_nano

DAILY = "daily"
BENCH = "bench"
REPLAYS = "replays"


class Window(NamedTuple):
    """The period that a cap counts over, such as one day."""

    # "daily", "weekly", "monthly" or "all-time".
    name: str
    # Names the period in its accounts: 2026-03-10, 2026-W11, 2026-03 or all.
    period_key: str
    next_reset: datetime | None
    # In Unix seconds.
    start: float = 0
    end: float = math.inf


ALL_TIME = Window("all-time", "all", None)


class Windows(NamedTuple):
    """The windows that are in force at one moment."""

    day: Window
    week: Window
    month: Window

    @property
    def today(self) -> date:
        return date.fromisoformat(self.day.period_key)

    def cover(self, now: float) -> bool:
        return all(window.start <= now < window.end for window in self)


class Limit(Struct, frozen=True):
    """One cap over one window, and the account that is counted against it."""

    account: str
    # None where the account is only counted.
    cap: int | None
    # What `ratchet cap raise` names; empty where it cannot be raised.
    scope: str
    label: str
    window: Window


def purpose_scope(purpose: str) -> str:
    return f"purpose:{purpose}"


def key_scope(name: str) -> str:
    return f"key:{name}"


def account(scope: str, period: object, simulated: bool) -> str:
    """Names an account. Simulated money has accounts of its own, under the same caps."""
    return f"{'sim' if simulated else 'usd'}/{period}/{scope}"


@dataclass(frozen=True)
class Caps:
    """The configured caps, in nano-dollars, and the time zone in which a budget day ends."""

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

    def limits(self, claim: Claim, windows: Windows) -> list[Limit]:
        """Returns the limits that a claim shares with others of its purpose and key."""
        simulated, day = claim.simulated, windows.day
        limits = [self.daily_limit(day, simulated), self.purpose_limit(claim.purpose, day, simulated)]
        if claim.purpose == "bench":
            limits.append(self.bench_limit(simulated))
        if claim.replay:
            limits.append(Limit(account(REPLAYS, day.period_key, simulated), None, "", "replays", day))
        if claim.key:
            limits += key_limits(claim.key, windows, simulated)
        if job_budget := claim.job_budget:
            # Quoted, since a reservation lists its accounts with spaces between them.
            name = account(f"envelope:{quote(job_budget.id)}", ALL_TIME.period_key, simulated)
            limits.append(Limit(name, job_budget.cap, "", job_budget.label, ALL_TIME))
        return limits

    def named_limits(self, keys: Iterable[Key], windows: Windows, simulated: bool) -> dict[str, Limit]:
        """Returns the limits that reports list, by the name that users see. The daily cap comes first."""
        named = {DAILY: self.daily_limit(windows.day, simulated)}
        named |= {purpose_scope(name): self.purpose_limit(name, windows.day, simulated) for name in PURPOSES}
        named[BENCH] = self.bench_limit(simulated)
        for key in keys:
            for limit in key_limits(key, windows, simulated):
                suffix = "" if limit.window == windows.day else f":{limit.window.name}"
                named[limit.scope + suffix] = limit
        return named

    def daily_limit(self, day: Window, simulated: bool) -> Limit:
        label = "the daily cap (RATCHET_DAILY_USD_CAP)"
        return Limit(account(DAILY, day.period_key, simulated), self.daily, DAILY, label, day)

    def purpose_limit(self, purpose: Purpose, day: Window, simulated: bool) -> Limit:
        scope, cap = purpose_scope(purpose), self.purposes.get(purpose)
        label = f"the daily cap on {purpose} calls (RATCHET_PURPOSE_USD_CAPS)"
        return Limit(account(scope, day.period_key, simulated), cap, scope, label, day)

    def bench_limit(self, simulated: bool) -> Limit:
        label = "the all-time bench cap (RATCHET_BENCH_USD_CAP)"
        return Limit(account(BENCH, ALL_TIME.period_key, simulated), self.bench, "", label, ALL_TIME)


def key_limits(key: Key, windows: Windows, simulated: bool) -> list[Limit]:
    scope = key_scope(key.name)
    return [
        Limit(
            account(scope, w.period_key, simulated), cap, scope, f"the {w.name} cap of the key {key.name}", w
        )
        for w, cap in zip(windows, (key.daily_cap, key.weekly_cap, key.monthly_cap), strict=True)
    ]


def user_account(key_name: str, user: str, window: Window, simulated: bool) -> str:
    """A user's days sort beside their month, as usd/2026-03/user:app/ab12-10, so a call writes one page."""
    month, day = window.period_key[:7], window.period_key[7:]
    return account(f"user:{key_name}/{user}{day}", month, simulated)


def caller_limits(key: Key, claim: Claim, windows: Windows) -> list[Limit]:
    """Returns the limits on a call's end user and on its run.

    Users are counted even with no cap, so that one which is set later knows what they have spent.
    """
    user, simulated = claim.user or UNNAMED, claim.simulated
    whom = f"the user {key.name}/{user}" if claim.user else f"calls with the key {key.name} that name no user"
    limits = [
        Limit(user_account(key.name, user, w, simulated), cap, "", f"the {w.name} cap on {whom}", w)
        for w, cap in ((windows.day, key.user_daily_cap), (windows.month, key.user_monthly_cap))
    ]
    if key.run_cap is not None and claim.run_id:
        name = account(f"run:{key.name}/{quote(claim.run_id)}", ALL_TIME.period_key, simulated)
        label = f"the cap on the run {claim.run_id} (--run-usd of the key {key.name})"
        limits.append(Limit(name, key.run_cap, "", label, ALL_TIME))
    return limits
