"""The results, as data and as the tables of the manual."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from scripts.proxy_benchmark.options import Options
from scripts.proxy_benchmark.schedule import Rounds
from scripts.proxy_benchmark.targets import Target, judge

_SERVERS = {
    "ratchet": "Ratchet",
    "postgres": "With PostgreSQL",
    "workers": "With 2 workers",
    "litellm": "LiteLLM",
    "mitmproxy": "mitmproxy",
    "bare": "Bare pass-through",
}
# The workload, the figure, its name, and whether its range is shown.
_SIDE_BY_SIDE = (
    ("small", "requests_per_s", "1 KB requests, req/s", True),
    ("small", "cpu_us_per_call", "CPU µs a call", False),
    ("small", "database_cpu_us_per_call", "and in the database", False),
    ("agent", "requests_per_s", "Growing 60 KB histories, req/s", True),
    ("agent", "cpu_us_per_call", "CPU µs a call", False),
    ("agent", "database_cpu_us_per_call", "and in the database", False),
    ("latency", "added_p50_ms", "Added p50 on one connection, ms", True),
    ("streams", "peak_rss_mb", "{streams} slow streams, peak MB", False),
    ("streams", "p99_ms", "Their p99 chunk delay, ms", False),
    ("disk", "times_transcript", "A 100-turn run on disk, times its transcript", False),
)
_RATE = {"requests_per_s": "req/s", "cpu_us_per_call": "CPU µs a call"}
_RATCHET_ALONE = {
    "users": ("Under one key", _RATE),
    "stored": ("By size of store", _RATE | {"calls_stored": "Calls stored before"}),
    "capture": (
        "Beside 200 KB of",
        {
            "longest_wait_ms": "Longest wait, ms",
            "flood_p99_ms": "p99 in the flood, ms",
            "large_per_s": "Large calls a second",
            "answered": "Calls answered",
            "lost": "Lost to kill -9",
            "oldest_lost_s": "Oldest lost, s",
        },
    ),
}
_SIZED_FOR = 10_000
_BUSY_SHARE = 0.6


class Report(Struct):
    hardware: dict[str, str]
    versions: dict[str, str]
    method: dict[str, float | bool]
    targets: list[Target]
    rounds: Rounds

    def values(self, workload: str, row: str, name: str) -> list[float]:
        return [figures[name] for figures in self.rounds.get(workload, {}).get(row, [])]


def build(options: Options, hardware: dict[str, str], versions: dict[str, str], rounds: Rounds) -> Report:
    method = {
        name: getattr(options, name) for name in ("rounds", "seconds", "turns", "connections", "streams")
    }
    return Report(hardware, versions, method | {"profiled": bool(options.profile)}, judge(rounds), rounds)


def markdown(report: Report) -> str:
    method = report.method
    targets = [
        [each.name, each.goal, _cell(each.measured, True), each.result]
        for each in report.targets
        if each.measured
    ]
    parts = [
        "Machine: " + "; ".join(f"{name} {value}" for name, value in report.hardware.items()) + ".",
        "Versions: " + ", ".join(f"{name} {value}" for name, value in report.versions.items()) + ".",
        f"Medians of interleaved rounds ({method['rounds']} of {method['seconds']:g} s, each in "
        f"{method['turns']} turns), with throughput at {method['connections']} connections. "
        "Brackets hold the lowest and highest round."
        + (" Ratchet was slowed by a profiler." if method["profiled"] else ""),
        _side_by_side(report),
        _table(["Target", "Goal", "Measured", "Result"], targets),
        *_ratchet_alone(report),
        _sizing(report),
    ]
    return "\n\n".join(filter(None, parts))


def _side_by_side(report: Report) -> str:
    servers = [name for name in _SERVERS if any(name in rows for rows in report.rounds.values())]
    lines = []
    for workload, name, title, has_range in _SIDE_BY_SIDE:
        columns = [report.values(workload, server, name) for server in servers]
        if any(cells := [_cell(values, has_range) if any(values) else "" for values in columns]):
            lines.append([title.format(**report.method), *cells])
    return _table(["", *map(_SERVERS.__getitem__, servers)], lines)


def _ratchet_alone(report: Report) -> Iterator[str]:
    for workload, (title, columns) in _RATCHET_ALONE.items():
        lines = [
            [row, *(_cell(report.values(workload, row, name), name == "requests_per_s") for name in columns)]
            for row in report.rounds.get(workload, ())
        ]
        yield _table([title, *columns.values()], lines)


def _sizing(report: Report) -> str:
    """The estimate in docs/guides/operations.md."""

    def median(workload: str, row: str, name: str = "cpu_us_per_call") -> float:
        return statistics.median(report.values(workload, row, name))

    if not all(report.values("small", row, "calls") for row in ("ratchet", "workers", "postgres")):
        return ""
    for_workers, lines = max(0, median("small", "workers") - median("small", "ratchet")), []
    for workload, title in (("small", "1 KB requests"), ("agent", "60 KB histories")):
        if workload in report.rounds:
            proxy, database = (
                median(workload, "postgres"),
                median(workload, "postgres", "database_cpu_us_per_call"),
            )
            cores = [
                math.ceil(cpu_us * _SIZED_FOR / 1e6 / _BUSY_SHARE)
                for cpu_us in (proxy + for_workers, database)
            ]
            lines.append([title, *map(str, cores)])
    return _table([f"At {_SIZED_FOR:,} calls a second", "Proxy cores", "PostgreSQL cores"], lines)


def _cell(values: Sequence[float], has_range: bool) -> str:
    spread = f" ({_number(min(values))} to {_number(max(values))})" if has_range and values[1:] else ""
    return _number(statistics.median(values)) + spread


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = ["| " + " | ".join(line) + " |" for line in (head, *lines)]
    return "\n".join([rows[0], "|" + "---|" * len(head), *rows[1:]]) if rows[1:] else ""
