"""Interleaves the trials, so that a change in the machine's speed falls on every server alike."""

import contextlib
import sys
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from scripts.proxy_benchmark import workloads
from scripts.proxy_benchmark.bodies import large_requests
from scripts.proxy_benchmark.errors import TrialError
from scripts.proxy_benchmark.options import Options
from scripts.proxy_benchmark.seed import seed, store_folder
from scripts.proxy_benchmark.servers import DIRECT
from scripts.proxy_benchmark.workloads import Figures, Measure

# By workload, then by row, the figures of each round.
Rounds = dict[str, dict[str, list[Figures]]]

EMPTY, FULL = "empty store", "full store"
ONE_USER, MANY_USERS = "one user", "10,000 users"
PROSE, CONTACTS = "prose", "contact list"
# These are one trial from start to end, and the rest are cut into turns.
_UNCUT = ("streams", "disk", "capture")


def rows_of(workload: str, options: Options) -> list[str]:
    if workload == "stored":
        return [EMPTY, FULL] if "ratchet" in options.servers else []
    if workload == "users":
        return [ONE_USER, MANY_USERS] if "ratchet" in options.servers else []
    if workload == "capture":
        return [PROSE, CONTACTS] if "ratchet" in options.servers else []
    if workload == "disk":
        return [server for server in options.servers if server in ("ratchet", "mitmproxy")]
    # Two cores cannot show what workers gain, only what they cost.
    servers = [server for server in options.servers if server != "workers" or workload == "small"]
    return [*servers, DIRECT] if workload == "latency" else servers


async def run_all(options: Options) -> Rounds:
    return {
        name: await _run(name, rows, options)
        for name in options.workloads
        if (rows := rows_of(name, options))
    }


async def _run(workload: str, rows: list[str], options: Options) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {row: [] for row in rows}
    try:
        async with contextlib.AsyncExitStack() as stack:
            measures = {}
            for row in rows:
                measures[row] = await stack.enter_async_context(await _prepared(workload, row, options))
            for number in range(options.rounds):
                print(f"{workload}, round {number + 1}", file=sys.stderr)
                order = reversed(rows) if number % 2 else rows
                turns: dict[str, list[Figures]] = {
                    row: [] for row in order if not number or _is_repeated(workload, row)
                }
                for row in list(turns) * (1 if workload in _UNCUT else options.turns):
                    turns[row].append(await measures[row]())
                for row, taken in turns.items():
                    results[row].append(workloads.combined(taken))
    except TrialError as error:
        lines = [f"{row} failed on {workload}: {error}", *getattr(error, "__notes__", ())]
        raise TrialError("\n".join(lines)) from None
    if workload == "latency":
        for row in rows:
            # A slow server has fewer rounds.
            for figures, direct in zip(results[row], results[DIRECT], strict=False):
                figures["added_p50_ms"] = figures["p50_ms"] - direct["p50_ms"]
    return results


def _is_repeated(workload: str, row: str) -> bool:
    """Slow trials are repeated only where a target rests on them."""
    if row == "litellm":
        return workload == "small"
    return row == "ratchet" if workload == "streams" else workload not in ("disk", "capture")


async def _prepared(workload: str, row: str, options: Options) -> AbstractAsyncContextManager[Measure]:
    match workload:
        case "stored":
            # Seeded before either row is started.
            full = await _full_store(options)
            return workloads.stored(full if row == FULL else None, options)
        case "users":
            return workloads.users(10_000 if row == MANY_USERS else 1, options)
        case "capture":
            large = large_requests(contacts=row == CONTACTS)
            return contextlib.nullcontext(partial(workloads.capture, large, options))
        case "streams" | "disk":
            trial = workloads.streams if workload == "streams" else workloads.disk
            return contextlib.nullcontext(partial(trial, row, options))
    prepare = {"small": workloads.small, "agent": workloads.agent, "latency": workloads.latency}
    return prepare[workload](row, options)


async def _full_store(options: Options) -> Path:
    assert options.work_dir
    folder = store_folder(options.work_dir, options.stored_calls)
    if not folder.exists():
        print(f"storing {options.stored_calls:,} calls in {folder}", file=sys.stderr)
        await seed(folder, options)
    return folder / "data"
