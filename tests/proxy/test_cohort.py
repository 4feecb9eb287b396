"""Concurrent calls take each step together, and a call is safe to stop between any two."""

import asyncio
import itertools
import threading

import httpx
import pytest

from ratchet.proxy.client import PipelineClient
from ratchet.proxy.cohort import Cohort
from tests.support.vendors.proxy import (
    HELLO,
    HELLO_COST,
    ask,
    body_for,
    charges,
    events_of,
    runs_of,
    speaks,
    streams,
    until,
)


async def steps_of(sizes):
    """The order in which calls of these sizes take three steps, while one more is at a provider."""
    cohort, taken = Cohort(), []

    async def call(name, size):
        with cohort:
            for step in range(3):
                taken.append(f"{name}{step}")
                await cohort.end_step(size)

    with cohort:
        await asyncio.gather(*map(call, "ab", sizes))
    return " ".join(taken)


async def test_small_calls_go_in_step_and_a_large_one_goes_straight_on():
    assert await steps_of([1000, 1000]) == "a0 b0 a1 b1 a2 b2"
    assert await steps_of([60_000, 1000]) == "a0 a1 a2 b0 b1 b2"


def test_a_call_alone_never_gives_way():
    cohort = Cohort()
    with cohort:
        with pytest.raises(ZeroDivisionError), cohort:
            assert (cohort.has_one_call(), len(list(cohort.end_step()))) == (False, 1)
            raise ZeroDivisionError
        assert (cohort.has_one_call(), len(list(cohort.end_step()))) == (True, 0)


async def test_a_call_that_is_stopped_after_any_step_is_charged_just_what_was_billed(
    proxy, upstream, monkeypatch
):
    upstream.handler, statuses = speaks(lambda *_: HELLO), []

    async def stop_at_the_chosen_step(*_):
        if next(steps_left) == 0:
            asyncio.current_task().cancel()
        await asyncio.sleep(0)

    monkeypatch.setattr(Cohort, "end_step", stop_at_the_chosen_step)
    while 200 not in statuses:
        steps_left = itertools.count(len(statuses), -1)
        async with httpx.AsyncClient(base_url=proxy.base_url) as client:
            statuses.append((await ask(client, text=f"Try {len(statuses)}")).status_code)
        billed = [(HELLO_COST, "usage")] * len(upstream.requests)
        assert [charge[:2] for charge in await charges(proxy)] == billed
    assert set(statuses[:-1]) == {503}
    # Some were stopped before they were sent, and some after.
    assert 1 < len(await runs_of(proxy)) == len(upstream.requests) < len(statuses)


async def test_the_loop_may_wait_for_the_disk_only_while_one_call_is_served(proxy, upstream, monkeypatch):
    ledger, allowed, go_on = proxy.pipeline.ledger, [], threading.Event()
    write_inline = ledger._db.write_inline

    def noted(work, *, may_block):
        allowed.append(may_block)
        return write_inline(work, may_block=may_block)

    monkeypatch.setattr(ledger._db, "write_inline", noted)
    upstream.handler = streams(go_on, *events_of("chat"))
    stream = asyncio.create_task(ask(proxy, stream=True))
    await until(lambda: upstream.requests)
    assert allowed == [True]
    upstream.handler = speaks(lambda *_: HELLO)
    assert (await ask(proxy)).is_success
    go_on.set()
    assert (await stream).is_success
    # The first of a burst is alone when it asks, and no longer when its turn to be written comes.
    client = PipelineClient(proxy.pipeline)
    await asyncio.gather(*(client.complete("chat", body_for(), "agent") for _ in range(3)))
    assert len(allowed) > 2
    assert not any(allowed[1:])
