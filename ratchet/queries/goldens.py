"""Lists, shows and changes goldens, with how each fared in its latest check, and coverage by skill.

An unknown id raises NotFound.
"""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from ratchet.check import history
from ratchet.check.bless import SkillFinder
from ratchet.check.rebless import unanswered_calls
from ratchet.check.verdict import Outcome
from ratchet.compare.behaviour import behaviour_of
from ratchet.compare.criteria.model import Criterion, parse_criteria
from ratchet.compare.criteria.workable import refuse_unworkable, spelled_out
from ratchet.compare.tools.classify import ToolClasses
from ratchet.compare.transcript import Transcript
from ratchet.config.loading import Config
from ratchet.goldens.library import Library, files_in
from ratchet.goldens.model import Golden, GoldenVersion
from ratchet.goldens.world.model import World
from ratchet.queries.skills import per_store, skill_finder, stamp_of
from ratchet.skills.skillset import PROJECT
from ratchet.store.pagination import Page, cursor_at, key_in
from ratchet.store.rows import select_rows
from ratchet.traces.runs import task_id_of
from ratchet.traces.store import Traces
from ratchet.util.errors import ApiError
from ratchet.util.errors import NotFound as NotFound
from ratchet.util.public_json import from_fields

# How many verdicts the first query reads. Later ones read only those that are new.
_VERDICTS_READ = 500
_PER_PAGE = 20


class LatestOutcome(NamedTuple):
    outcome: Outcome
    why: str
    verdict_id: str
    at: int
    simulated: bool


class _OutcomeCache:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.span: tuple[int | None, int | None] = (None, None)
        self.latest: dict[GoldenVersion, LatestOutcome] = {}


async def latest_outcomes(traces: Traces) -> dict[GoldenVersion, LatestOutcome]:
    """Each golden's outcome in the latest verdict that replayed it."""
    known = per_store(traces, _OutcomeCache)
    query = "SELECT (SELECT min(number) FROM verdicts), (SELECT max(number) FROM verdicts)"
    async with known.lock:
        first, last = await traces.db.scan(lambda db: db.execute(query).fetchone())
        if (first, last) != known.span:
            # After a purge, what was known may name verdicts that are gone.
            latest, seen = (dict(known.latest), known.span[1] or 0) if first == known.span[0] else ({}, 0)
            seen = max(seen, (last or 0) - _VERDICTS_READ)
            while batch := await history.verdicts_after(traces, seen, _PER_PAGE):
                seen = batch[-1].number
                for verdict in (stored.verdict for stored in batch):
                    for result in verdict.goldens:
                        found = LatestOutcome(
                            result.outcome, result.why, verdict.id, verdict.at, verdict.simulated
                        )
                        latest[result.version] = found
            known.span, known.latest = (first, last), latest
        return known.latest


class WorkspaceSummary(NamedTuple):
    """The workspace that a golden's command ran in, without the files' text."""

    folder: str
    # Empty where the workspace was not kept, and `not_kept` then says why.
    commit: str
    not_kept: str
    uncommitted: tuple[str, ...]
    # None where it is not known what the run changed.
    changed: tuple[str, ...] | None
    commits: int


def _recording(world: World) -> WorkspaceSummary:
    start, changes = world.start, world.changes
    return WorkspaceSummary(
        world.folder,
        start.commit if start else "",
        world.not_kept,
        tuple(patch.path for patch in start.uncommitted) if start else (),
        tuple(file.path for file in changes.files) if changes else None,
        len(changes.commits) if changes else 0,
    )


class GoldenRow(Struct, frozen=True, kw_only=True):
    """A golden without its conversation."""

    id: str
    task: str
    model: str
    simulated: bool
    skills: tuple[str, ...]
    slots: tuple[str, ...]
    criteria: tuple[Criterion, ...]
    revision: str
    version: GoldenVersion
    verify: tuple[str, ...] = ()
    # The source files that its requests came from.
    sources: tuple[str, ...] = ()
    recording: WorkspaceSummary | None = None
    needs_real_agent: bool = False
    behaviour: str = ""
    # It is an incident.
    failing: bool = False
    # What `ratchet record` ran.
    command: tuple[str, ...] = ()
    # The tools of calls that came from a re-bless, and that no real tool has answered.
    unanswered: tuple[str, ...] = ()
    # 0 for one that is only a file.
    blessed_at: int = 0
    # The run of the same id is in the store.
    has_run: bool = False
    latest: LatestOutcome | None = None


class Coverage(Struct, frozen=True):
    skill: str
    goldens: int
    flaky: int
    stale: int


class RemovedGoldens(TypedDict):
    removed: list[str]
    files: list[str]


class _RowCache:
    def __init__(self) -> None:
        self.reading = asyncio.Lock()
        self.changing = asyncio.Lock()
        self.stamp: object = None
        self.rows: list[GoldenRow] = []


def golden_row(golden: Golden) -> GoldenRow:
    return GoldenRow(
        id=golden.id,
        task=golden.task,
        model=golden.setup.model,
        simulated=golden.simulated,
        skills=tuple(sorted(golden.slots.used_skills)),
        slots=tuple(golden.slots.describe()),
        criteria=golden.current_criteria,
        command=golden.world.command if golden.world else (),
        revision=_revision(golden),
        version=golden.version,
        verify=golden.verify,
        sources=tuple(sorted(golden.slots.code)),
        recording=_recording(golden.world) if golden.world else None,
        needs_real_agent=golden.needs_real_agent,
        failing=golden.failing,
        unanswered=tuple(sorted(set(unanswered_calls(golden)))),
    )


def _revision(golden: Golden) -> str:
    return golden.digest[:16]


def _behaviour(config: Config, golden: Golden) -> str:
    """Empty for an incident, since what it did is not what it guards."""
    classes = ToolClasses(config.file.tools, golden.setup.tools)
    return "" if golden.failing else behaviour_of(Transcript(golden.messages, classes)).describe()


def _sort_key(row: GoldenRow) -> tuple[int, str]:
    return row.blessed_at, row.id


async def all_goldens(config: Config, traces: Traces) -> list[GoldenRow]:
    """Every golden, newest first. They are read again only when a stored one or a file has changed."""
    cache, library = per_store(traces, _RowCache), Library(config, traces)
    # A sub-agent's golden has its task's id, then ~ and a number.
    run_ids = "goldens.id, substr(goldens.id, 1, instr(goldens.id, '~') - 1)"
    columns = f"id, at, revision, EXISTS (SELECT 1 FROM runs WHERE runs.id IN ({run_ids}))"
    async with cache.reading:
        stored = await traces.db.scan(lambda db: select_rows(db, columns, "goldens"))
        files = await asyncio.to_thread(lambda: [(path, stamp_of(path)) for path in files_in(library.folder)])
        if cache.stamp != (stored, files):
            facts = {i: {"blessed_at": at, "has_run": bool(has_run)} for i, at, _, has_run in stored}
            goldens = await library.goldens()
            rows = await asyncio.to_thread(
                lambda: [
                    replace(golden_row(g), behaviour=_behaviour(config, g), **facts.get(g.id, {}))
                    for g in goldens
                ]
            )
            cache.stamp, cache.rows = (stored, files), sorted(rows, key=_sort_key, reverse=True)
        rows = cache.rows
    outcomes = await latest_outcomes(traces)
    # An outcome from before it was blessed was another golden's.
    return [
        replace(row, latest=latest)
        if (latest := outcomes.get(row.version)) and latest.at >= row.blessed_at
        else row
        for row in rows
    ]


async def goldens_page(
    config: Config,
    traces: Traces,
    cursor: str | None = None,
    limit: int = 50,
    *,
    skill: str | None = None,
    outcomes: Collection[Outcome] = (),
    behaviour: str | None = None,
) -> Page[GoldenRow]:
    """One page of the goldens that match, newest first. A bad cursor is a UserError."""
    after = key_in(cursor, int, str) if cursor else None
    rows = [
        row
        for row in await all_goldens(config, traces)
        if (not after or _sort_key(row) < after)
        and (not skill or skill in row.skills)
        and (not behaviour or behaviour == row.behaviour)
        and (not outcomes or (row.latest and row.latest.outcome in outcomes))
    ]
    return Page(rows[:limit], cursor_at(*_sort_key(rows[limit - 1])) if len(rows) > limit else None)


async def golden_detail(config: Config, traces: Traces, golden_id: str) -> GoldenRow:
    for row in await all_goldens(config, traces):
        if row.id == golden_id:
            return row
    raise NotFound(f"There is no golden {golden_id[:200]!r}. See `ratchet goldens list` for the ids.")


async def unbless(config: Config, traces: Traces, golden_id: str) -> RemovedGoldens:
    """Removes a golden and its exported file. Its run stays."""
    async with per_store(traces, _RowCache).changing:
        await golden_detail(config, traces, golden_id)
        return await remove_goldens(Library(config, traces), [golden_id])


async def remove_goldens(library: Library, ids: list[str]) -> RemovedGoldens:
    """Removes goldens. A task's golden takes those of its sub-agents with it."""
    parts = [golden.id for golden in await library.goldens() if task_id_of(golden.id) in ids]
    ids = list(dict.fromkeys([*ids, *parts]))
    return {"removed": ids, "files": [str(path) for path in await library.remove(ids)]}


async def replace_criteria(
    config: Config,
    traces: Traces,
    golden_id: str,
    criteria: Any,
    *,
    revision: str | None = None,
    verify: Sequence[str] | None = None,
) -> GoldenRow:
    """Replaces a golden's criteria, and its `verify` commands if they are given, in its exported file too.

    A bad criterion is a UserError. With a `revision`, a golden that has changed since then is left alone.
    """
    library = Library(config, traces)
    async with per_store(traces, _RowCache).changing:
        await golden_detail(config, traces, golden_id)
        public = await asyncio.to_thread(lambda: SkillFinder.lenient(config).public_values())
        [golden] = await library.choose([golden_id])
        if revision not in (None, _revision(golden)):
            message = "Nothing was saved, since this golden has been edited or re-blessed since you read it."
            raise ApiError(409, "stale_golden", f"{message} Read it again, and make your change to that.")
        parsed = await asyncio.to_thread(parse_criteria, criteria, "The criteria")
        await asyncio.to_thread(
            refuse_unworkable, parsed, golden.conversation, "The criteria", is_incident=golden.failing
        )
        saved = spelled_out("$glob", parsed, golden.conversation) if golden.format == 1 else tuple(parsed)
        commands = golden.verify if verify is None else tuple(dict.fromkeys(filter(str.strip, verify)))
        await library.save([replace(golden, criteria=saved, verify=commands)], public)
        return await golden_detail(config, traces, golden_id)


async def coverage(config: Config, traces: Traces) -> list[Coverage]:
    """Counts the goldens of every current skill, prompt file and prompt in code, the fewest first."""
    versions = (await skill_finder(config, traces)).versions
    by_skill: dict[str, list[str]] = {name: [] for version in versions[:1] for name in version.names}
    rows = await all_goldens(config, traces)
    # Source files are listed nowhere, so only the goldens know which of them hold a prompt.
    in_code = {name for row in rows for name in row.skills if name.startswith(PROJECT)}
    by_skill |= {name: [] for name in in_code if (config.root / name).is_file()}
    for row in rows:
        for skill in () if row.failing else by_skill.keys() & row.skills:
            by_skill[skill].append(row.latest.outcome if row.latest else "")
    found = [
        Coverage(name, len(its), its.count("flaky"), its.count("stale")) for name, its in by_skill.items()
    ]
    return sorted(found, key=lambda each: (each.goldens, each.skill))


async def uncovered_skills(config: Config, traces: Traces) -> list[str]:
    return [each.skill for each in await coverage(config, traces) if not each.goldens]


class GoldenJson(Struct):
    """A golden's slots and criteria, without its conversation.

    `failing` marks an incident. `revision` changes whenever the golden does.
    """

    id: str
    task: str
    model: str
    simulated: bool
    skills: tuple[str, ...]
    slots: tuple[str, ...]
    criteria: tuple[Criterion, ...]
    failing: bool
    command: tuple[str, ...]
    verify: tuple[str, ...]
    revision: str

    @classmethod
    def of(cls, golden: Golden | GoldenRow) -> Self:
        return from_fields(cls, golden_row(golden) if isinstance(golden, Golden) else golden)
