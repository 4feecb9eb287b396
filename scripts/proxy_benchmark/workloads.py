"""Each workload for one server. Some give a function that takes a turn, and the rest are one trial."""

import asyncio
import contextlib
import itertools
import math
import operator
import os
import random
import signal
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from ratchet.ledger.caps import Caps
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.models import Claim, Key, Settlement
from ratchet.ledger.users import user_digest
from scripts.proxy_benchmark.audit import stored_runs
from scripts.proxy_benchmark.bodies import Agent, Material, OneShot, small_requests
from scripts.proxy_benchmark.client import (
    KEY,
    Caller,
    Connection,
    Served,
    chunk_delays,
    connected,
    keep_calling,
)
from scripts.proxy_benchmark.errors import TrialError
from scripts.proxy_benchmark.options import Options
from scripts.proxy_benchmark.trial import Trial, trial_of
from scripts.proxy_benchmark.upstream import chunks_in

Figures = dict[str, float]
Measure = Callable[[], Awaitable[Figures]]

WARM_UP_S = 2.0
# Before a turn is timed, the server opens the connections to its upstream.
_WAKE_UP_S = 0.2
TURNS = 100
_LARGE_ALONE = 10
_LARGE_AT_ONCE = 4
# Small calls go on for this long after a large one is answered, while it is stored.
_AFTERMATH_S = 0.2


@contextlib.asynccontextmanager
async def small(server: str, options: Options) -> AsyncIterator[Measure]:
    async with trial_of(server, "text", options) as trial:
        yield await _under_load(trial, _one_shots(options.connections), "small")


@contextlib.asynccontextmanager
async def agent(server: str, options: Options) -> AsyncIterator[Measure]:
    material, count = Material(), options.connections
    agents = [Agent(material, progress=number / count) for number in range(count)]
    async with trial_of(server, "tools", options) as trial:
        yield await _under_load(trial, agents, "agent")


@contextlib.asynccontextmanager
async def latency(server: str, options: Options) -> AsyncIterator[Measure]:
    async with trial_of(server, "text", options) as trial:
        yield await _under_load(trial, _one_shots(1), "latency", share=1 / 3)


@contextlib.asynccontextmanager
async def stored(data: Path | None, options: Options) -> AsyncIterator[Measure]:
    async with trial_of("ratchet", "text", options, data) as trial:
        name = "stored-full" if data else "stored-empty"
        yield await _under_load(trial, _one_shots(options.connections), name)


@contextlib.asynccontextmanager
async def users(count: int, options: Options) -> AsyncIterator[Measure]:
    """Each call is for a user picked at random, and every user has spent before."""
    names, pick = [f"user{number:05}@example.com" for number in range(count)], random.Random(4).choice
    requests = (b'{"user":"%b",%b' % (pick(names).encode(), body[1:]) for body in small_requests())
    with tempfile.TemporaryDirectory(dir=options.work_dir) as folder:
        secret = await _key_with_users(Path(folder), names)
        async with trial_of("ratchet", "text", options, Path(folder)) as trial:
            callers = [OneShot(requests) for _ in range(options.connections)]
            yield await _under_load(trial, callers, f"users-{count}", secret)


async def _key_with_users(data: Path, names: list[str]) -> str:
    ledger = await Ledger.open(data, Caps())
    try:
        secret = await ledger.keys.create(
            Key("app", "agent", user_daily_cap=10**15, user_monthly_cap=10**15), 0
        )
        key = (await ledger.keys.named("app")).key
        claims = [
            Claim(amount=1, purpose="agent", model="", key=key, user=user_digest(key, n)) for n in names
        ]
        for held in await asyncio.gather(*map(ledger.reserve, claims)):
            ledger.settle(Settlement(held.id, 1, "usage"))
    finally:
        await ledger.close()
    return secret


def _one_shots(count: int) -> list[OneShot]:
    requests = small_requests()
    return [OneShot(requests) for _ in range(count)]


async def _under_load(
    trial: Trial, callers: Sequence[Caller], name: str, key: str = KEY, *, share: float = 1
) -> Measure:
    """Warms a server up. Between its turns it is paused, so that its idle work falls on no other's."""
    process, calls = trial.process, 0

    async def load(connections: list[Connection], seconds: float) -> tuple[Served, float]:
        nonlocal calls
        for connection in connections:
            connection.key = key
        began = time.perf_counter()
        served = await keep_calling(connections, callers, seconds)
        await trial.drained()
        calls += served.calls
        return served, time.perf_counter() - began

    def cpu_seconds() -> list[float]:
        return [process.cpu_seconds(), trial.database.process.cpu_seconds() if trial.database else 0]

    async def measure() -> Figures:
        # What an earlier trial wrote must not be flushed on this one's time.
        os.sync()
        process.signal(signal.SIGCONT)
        async with connected(process.port, len(callers)) as connections:
            await load(connections, min(_WAKE_UP_S, trial.options.seconds))
            with trial.profiled(name):
                before = cpu_seconds()
                served, elapsed = await load(connections, trial.options.seconds * share / trial.options.turns)
                cpu, database_cpu = map(operator.sub, cpu_seconds(), before)
        await trial.verify(calls, runs := sum(caller.runs for caller in callers))
        process.signal(signal.SIGSTOP)
        return {
            "calls": served.calls,
            "seconds": elapsed,
            "runs": runs,
            "calls_stored": trial.counts_before.stored_calls if trial.counts_before else 0,
            "requests_per_s": served.calls / elapsed,
            "cpu_us_per_call": cpu / served.calls * 1e6,
            "database_cpu_us_per_call": database_cpu / served.calls * 1e6,
            "peak_rss_mb": process.peak_rss_mb(),
            "mean_request_kb": served.request_bytes / served.calls / 1e3,
            "p50_ms": statistics.median(served.latencies) * 1e3,
            "p99_ms": _p99(served.latencies) * 1e3,
        }

    async with connected(process.port, len(callers)) as connections:
        # The first call alone can outlast a warm-up, where it sets off imports.
        await load(connections, 1e-3)
        await load(connections, WARM_UP_S * share)
    process.signal(signal.SIGSTOP)
    return measure


def combined(turns: Sequence[Figures]) -> Figures:
    """The figures of a trial, from those of its turns. p50 is the median turn's, and p99 the worst's."""
    if len(turns) == 1:
        return turns[0]
    each = {name: [turn[name] for turn in turns] for name in turns[0]}
    calls, seconds = sum(each["calls"]), sum(each["seconds"])
    means = ("cpu_us_per_call", "database_cpu_us_per_call", "mean_request_kb")
    return (
        turns[-1]
        | {"calls": calls, "seconds": seconds, "requests_per_s": calls / seconds}
        | {name: statistics.fmean(each[name], each["calls"]) for name in means}
        | {"p50_ms": statistics.median(each["p50_ms"]), "p99_ms": max(each["p99_ms"])}
    )


async def streams(server: str, options: Options) -> Figures:
    requests, count = small_requests(stream=True), options.streams
    async with trial_of(server, "stream", options) as trial, connected(trial.process.port, count) as opened:
        with trial.profiled("streams"):
            await asyncio.gather(*(connection.post(next(requests)) for connection in opened))
            await trial.drained()
            billed = await trial.verify(count, count)
        delays = [delay for connection in opened for delay in chunk_delays(connection.pieces)]
        if len(delays) != (sent := count * chunks_in(options.seconds)):
            raise TrialError(f"it delivered {len(delays)} of {sent} chunks")
        return {
            "open_at_once": billed["most_open"],
            "peak_rss_mb": trial.process.peak_rss_mb(),
            "p50_ms": statistics.median(delays) * 1e3,
            "p99_ms": _p99(delays) * 1e3,
        }


async def capture(large: Iterator[bytes], options: Options) -> Figures:
    """Small calls on one connection, beside one large call at a time, and then beside a flood and a kill."""
    async with (
        trial_of("ratchet", "text", options) as trial,
        connected(trial.process.port, 1 + _LARGE_AT_ONCE) as (probe, *senders),
    ):
        small, answered_at = small_requests(), {}

        async def post(connection: Connection, body: bytes) -> float:
            run_id, began = f"call-{next(numbers)}", time.perf_counter()
            await connection.post(body, run_id)
            answered_at[run_id] = time.perf_counter()
            return answered_at[run_id] - began

        async def send_one() -> None:
            await post(senders[0], next(large))
            await asyncio.sleep(_AFTERMATH_S)

        async def longest_wait() -> float:
            sending, waits = asyncio.create_task(send_one()), []
            while not sending.done():
                waits.append(await post(probe, next(small)))
            await sending
            await trial.drained()
            return max(waits)

        async def flood(connection: Connection, bodies: Iterator[bytes], waits: list[float]) -> None:
            for body in bodies:
                waits.append(await post(connection, body))

        numbers = itertools.count()
        alone = [await longest_wait() for _ in range(1 + _LARGE_ALONE)][1:]
        small_waits: list[float] = []
        large_waits: list[float] = []
        floods = [flood(probe, small, small_waits), *(flood(each, large, large_waits) for each in senders)]
        flooding = asyncio.gather(*floods, return_exceptions=True)
        await asyncio.sleep(options.seconds)
        os.kill(trial.process.pid, signal.SIGKILL)
        killed_at = time.perf_counter()
        # Each ends when its connection is dropped, and none may end for another reason.
        for error in await flooding:
            if " a connection" not in str(error):
                raise TrialError(str(error))
        lost = answered_at.keys() - stored_runs(trial.data)
        return {
            "longest_wait_ms": statistics.median(alone) * 1e3,
            "flood_p99_ms": _p99(small_waits) * 1e3,
            "large_per_s": len(large_waits) / options.seconds,
            "answered": len(answered_at),
            "lost": len(lost),
            "oldest_lost_s": max([0, *(killed_at - answered_at[run_id] for run_id in lost)]),
        }


async def disk(server: str, options: Options) -> Figures:
    empty, _ = await _store_run(server, options, 0)
    total, transcript = await _store_run(server, options, TURNS)
    return {
        "transcript_kb": transcript / 1e3,
        "empty_kb": empty / 1e3,
        "run_kb": (total - empty) / 1e3,
        "times_transcript": (total - empty) / transcript,
    }


async def _store_run(server: str, options: Options, turns: int) -> tuple[int, int]:
    """The bytes of all its files, a ledger's too, after a clean stop; and of the last request and reply."""
    caller, transcript = Agent(Material(), longest=math.inf), 0
    with tempfile.TemporaryDirectory(dir=options.work_dir) as folder:
        data = Path(folder, "data")
        async with (
            trial_of(server, "tools", options, data) as trial,
            connected(trial.process.port, 1) as opened,
        ):
            for _ in range(turns):
                reply = await opened[0].post(request := caller.request())
                caller.record_reply(reply)
                transcript = len(request) + len(reply)
            await trial.drained()
            await trial.verify(turns, caller.runs)
        return sum(file.stat().st_size for file in data.rglob("*") if file.is_file()), transcript


def _p99(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]
