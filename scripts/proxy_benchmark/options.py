"""The command line."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratchet.util.errors import did_you_mean

# In the order of their turns. Ratchet's is close to those that it is compared with, since speed drifts.
SERVERS = ("postgres", "workers", "bare", "ratchet", "litellm", "mitmproxy")
WORKLOADS = ("small", "agent", "latency", "streams", "stored", "users", "disk", "capture")
# A shared machine can run at half speed for several seconds, which must not fall on one server alone.
_LONGEST_TURN_S = 2

_ABOUT = """Measures Ratchet beside other proxies, in a network namespace that has only loopback.

workloads:
  small    distinct 1 KB requests: req/s, CPU a call, memory
  agent    agents whose histories grow turn by turn, 60 KB on average
  latency  one connection: p50 above that of calling the upstream directly, for a third of --seconds
  streams  slow streams, all open at once: memory and chunk delay
  stored   `small` on a full store against an empty one (Ratchet only)
  users    `small` under one key with a cap for each user: 10,000 users against one (Ratchet only)
  disk     bytes stored for a 100-turn run (Ratchet and mitmproxy)
  capture  small calls beside 200 KB of prose or of contacts: the wait, and what kill -9 loses (Ratchet only)

The server `postgres` is Ratchet with its ledger there, and `workers` is Ratchet with --workers 2.

Under load, the servers take turns of at most 2 s until each has had --seconds. That is one round.

Exit status: 0 measured, even if a target was missed; 1 a trial failed; 2 bad options or a missing program.
"""


@dataclass(frozen=True)
class Options:
    workloads: list[str]
    servers: list[str]
    seconds: float
    rounds: int
    connections: int
    streams: int
    stored_calls: int
    work_dir: Path | None
    litellm: str
    mitmdump: str
    profile: Path | None
    py_spy: str
    json: bool

    @property
    def turns(self) -> int:
        """How many turns a trial under load is cut into. A profile needs a whole one."""
        return 1 if self.profile else math.ceil(self.seconds / _LONGEST_TURN_S)


def parse(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        "benchmark-proxy", description=_ABOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", type=_some_of(WORKLOADS), default=list(WORKLOADS), metavar="A,B", help="default: all")
    add("--servers", type=_some_of(SERVERS), default=list(SERVERS), metavar="A,B", help=",".join(SERVERS))
    add("--seconds", type=_up_to(600, float), default=10, help="length of each trial (%(default)s)")
    add("--rounds", type=_up_to(100, int), default=3, help="trials of each server (%(default)s)")
    add("--connections", type=_up_to(1000, int), default=64, help="for throughput (%(default)s)")
    add("--streams", type=_up_to(4000, int), default=500, help="open at once (%(default)s)")
    add("--stored-calls", type=_up_to(10**7, int), default=10**6, help="in the full store (%(default)s)")
    add("--work-dir", type=_path, metavar="DIR", help="where servers write; keeps the full store for reuse")
    add("--litellm", default="litellm", metavar="PROGRAM", help="default: from PATH")
    add("--mitmdump", default="mitmdump", metavar="PROGRAM", help="default: from PATH")
    add("--profile", type=_path, metavar="DIR", help="write py-spy's stacks of Ratchet here; slows it")
    add("--py-spy", default="py-spy", metavar="PROGRAM", help="default: from PATH")
    add("--json", action="store_true", help="print JSON, with every round, in place of Markdown")
    return Options(**vars(parser.parse_args(arguments)))


def _path(text: str) -> Path:
    return Path(text).resolve()


def _some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = [name.strip() for name in text.split(",")]
        for name in chosen:
            if name not in known:
                message = f"{name!r} is not one of {', '.join(known)}.{did_you_mean(name, known)}"
                raise argparse.ArgumentTypeError(message)
        return [name for name in known if name in chosen]

    return names


def _up_to(most: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not (math.isfinite(value) and 0 < value <= most):
            raise argparse.ArgumentTypeError(f"it must be above 0 and at most {most:,}")
        return value

    return number
