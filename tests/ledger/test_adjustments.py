from datetime import date
from zoneinfo import ZoneInfo

import pytest

from ratchet.config.errors import UserError
from ratchet.config.money import MAX_USD, NANO
from ratchet.ledger import report
from ratchet.ledger.adjustments import adjustments, correct, raise_cap
from ratchet.ledger.caps import Caps
from ratchet.ledger.days import day_rows
from ratchet.ledger.entries import Key, forfeited
from ratchet.ledger.keys import Keys
from tests.support.money import books, claim, refusal, spend
from tests.support.rooms import room_for

DAY = 86400


async def test_a_raise_lifts_one_cap_for_one_day(open_ledger):
    now = [0.0]
    ledger = await open_ledger(Caps(100, purposes={"check": 10}), clock=lambda: now[0])
    await raise_cap(ledger, 500, "a release", purpose="check")
    assert await room_for(ledger, claim(0, purpose="check")) == 100
    await spend(ledger, 100, purpose="check")
    now[0] += DAY
    assert (await refusal(ledger, 11, purpose="check")).code == "budget_exceeded"


async def test_money_taken_back_comes_off_estimates_first(open_ledger):
    ledger = await open_ledger()
    await spend(ledger, 10)
    ledger.settle(forfeited(await ledger.reserve(claim(50))))
    await ledger.flush()
    await correct(ledger, -45, "not on the invoice")
    assert await books(ledger) == (15, 0, 5)
    await correct(ledger, -8, "nor this")
    assert await books(ledger) == (7, 0, 0)
    [row] = await report.spenders(ledger, "purpose", 0)
    assert (row.calls, row.total.settled, row.total.estimated) == (2, 7, 0)
    with pytest.raises(UserError, match="Take back no more"):
        await correct(ledger, -8, "too much")


async def test_a_correction_to_an_earlier_day_counts_in_a_keys_month_but_not_today(open_ledger):
    ledger, key = await open_ledger(clock=lambda: 10.0 * DAY), Key("ci", "agent", None, 60)
    await Keys(ledger.db).create(key, 0)
    await correct(ledger, 50, "missed", key="ci", day=date(1970, 1, 2))
    assert await books(ledger) == (0, 0, 0)
    assert await room_for(ledger, claim(0, key=key)) == 10


async def test_a_day_that_no_report_could_show_is_refused(open_ledger):
    ledger = await open_ledger(Caps(100, zone=ZoneInfo("Asia/Tokyo")))
    with pytest.raises(UserError, match="Check the year"):
        await correct(ledger, 5, "a slip", day=date.min)
    assert await day_rows(ledger, date.min, date.max) == []


async def test_adjustments_cannot_overflow_the_books(open_ledger):
    ledger = await open_ledger()
    for adjust in (raise_cap, correct):
        await adjust(ledger, MAX_USD * NANO, "all there is")
        with pytest.raises(UserError, match="100,000,000"):
            await adjust(ledger, 1, "and more")
    assert [made.kind for made in await adjustments(ledger)] == ["correction", "raise"]


@pytest.mark.parametrize("reason", ["", "  ", "two\nlines", "x" * 501])
async def test_nothing_is_booked_without_a_reason(open_ledger, reason):
    ledger = await open_ledger()
    with pytest.raises(UserError, match="--reason"):
        await correct(ledger, 5, reason)
    assert await books(ledger) == (0, 0, 0)
