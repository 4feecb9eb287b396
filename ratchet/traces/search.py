"""Searches and filters runs, and keeps the index for that. The index holds only masked text.

Recording never writes to it. Each kind of filter starts from an index that already has the page's order.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ratchet.store.pagination import Page, cursor_at, key_in
from ratchet.store.rows import insert_rows, select_rows
from ratchet.traces.runs import SUMMARY_COLUMNS, Assembler, Run, RunSummary, StoredRun, fetch_run, summary_of
from ratchet.traces.store import Traces
from ratchet.util.errors import UserError
from ratchet.util.jsonio import dumps_text, text_or_json
from ratchet.util.text import well_formed

RUNS_PER_STEP = 250
_CALLS_PER_STEP = 2000
_BEHIND = """SELECT number, id, calls FROM runs WHERE number IN (SELECT number FROM run_index WHERE stale)
    UNION ALL SELECT number, id, calls FROM runs
        WHERE number > coalesce((SELECT max(number) FROM run_index), 0) ORDER BY number LIMIT ?"""

MAX_SEARCH_CHARS = 200
_END = 2**63 - 1
_FIRST_SINCE = f"SELECT coalesce(min(+number), {_END}) FROM runs WHERE started_at >= ?"
_COLUMNS = f"{SUMMARY_COLUMNS}, runs.number, (SELECT card FROM run_cards WHERE number = runs.number)"


# Gives the names of the skills that a run used.
SkillsOf = Callable[[Run], Iterable[str]]


class _Entry(NamedTuple):
    number: int
    stored: StoredRun
    model: str
    words: str


def folded(text: str) -> str:
    """Text as it is indexed and sought. SQLite takes neither half an emoji nor a NUL."""
    return well_formed(text).replace("\0", " ").casefold()


def _fetch(limit: int, db: sqlite3.Connection) -> dict[int, StoredRun]:
    batch, room = {}, _CALLS_PER_STEP
    for number, run_id, calls in db.execute(_BEHIND, (limit,)).fetchall():
        batch[number] = fetch_run(db, run_id)
        if (room := room - calls) <= 0:
            break
    return batch


def _texts(run: Run) -> Iterator[str]:
    """All that was said and done in a run, but for the system prompt and side calls, which all runs share."""
    for each in (run, *(other for other in run.others if other.kind != "side")):
        for message in each.conversation.messages[len(each.stages[0].system) :]:
            yield message.text
            for call in message.tool_calls:
                # As values, since a model may write any letter as an escape.
                yield f"{call.full_name} {text_or_json(call.parsed_arguments)}"


def _entries(traces: Traces, batch: dict[int, StoredRun], skills_of: SkillsOf) -> list[_Entry]:
    assembler, entries = Assembler(traces, masked=True), []
    for number, stored in batch.items():
        try:
            run = assembler.run(stored)
            model, texts = run.conversation.setup.model, [*_texts(run), *skills_of(run)]
        except (KeyError, ValueError):
            # A damaged run must not keep every later one out of the index.
            model, texts = "", []
        texts += [traces.vault.mask(stored.summary.id), stored.summary.test or ""]
        # A search is for single words, so each is needed once.
        words = " ".join(dict.fromkeys(folded(" ".join(texts)).split()))
        entries.append(_Entry(number, stored, well_formed(model), words))
    return entries


def _store(entries: list[_Entry], db: sqlite3.Connection) -> None:
    """Writes entries to the index. A run may have gone on, or been purged, since it was read."""
    source = "runs LEFT JOIN run_index USING (number) WHERE number IN (SELECT value FROM json_each(?))"
    numbers = dumps_text([entry.number for entry in entries])
    now = {row[0]: row[1:] for row in select_rows(db, "number, id, calls, words", source, numbers)}
    rows: list[tuple[Any, ...]] = []
    for number, stored, model, words in entries:
        if number in now:
            (run_id, calls, indexed), summary = now[number], stored.summary
            is_same = run_id == summary.id
            stale, words = not is_same or calls != summary.calls, words if is_same else ""
            if indexed not in (None, words):
                db.execute("DELETE FROM run_index WHERE number = ?", (number,))
            rows.append((number, stale, model, summary.simulated, summary.command, words))
    changed = ", ".join(f"{name} = excluded.{name}" for name in ("stale", "model", "simulated", "command"))
    insert_rows(db, "INSERT INTO run_index", rows, f"ON CONFLICT (number) DO UPDATE SET {changed}")


async def index_step(traces: Traces, skills_of: SkillsOf, limit: int = RUNS_PER_STEP) -> int:
    """Indexes some of the runs that are new or have gone on. Gives how many."""
    if batch := await traces.db.scan(partial(_fetch, limit)):
        entries = await asyncio.to_thread(_entries, traces, batch, skills_of)
        await traces.db.write(partial(_store, entries))
    return len(batch)


async def catch_up(traces: Traces, skills_of: SkillsOf) -> None:
    """Indexes what is there now. It does not chase a proxy that goes on recording."""
    query = """SELECT (SELECT count(*) FROM run_index WHERE stale) + (SELECT count(*) FROM runs
        WHERE number > coalesce((SELECT max(number) FROM run_index), 0))"""
    behind = await traces.db.scan(lambda db: db.execute(query).fetchone()[0])
    while behind > 0 and (done := await index_step(traces, skills_of)):
        behind -= done


async def indexed_models(traces: Traces) -> list[str]:
    """Lists the models in the index. It hops from name to name, so the number of runs does not matter."""
    query = """WITH RECURSIVE names (name) AS (
        SELECT '' UNION ALL SELECT (SELECT min(model) FROM run_index WHERE model > name) FROM names
        WHERE name IS NOT NULL LIMIT 200) SELECT name FROM names WHERE name != ''"""
    return await traces.db.scan(lambda db: [row[0] for row in db.execute(query)])


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """What a listed run must match. A field that is left out matches every run."""

    # Words that must all be somewhere in the run, in any letter case. None has a special meaning.
    search: str = ""
    blessed: bool | None = None
    model: str | None = None
    simulated: bool | None = None
    # The id of a `ratchet record`.
    command: str | None = None
    # Unix seconds.
    since: float | None = None

    def __post_init__(self) -> None:
        if len(self.search) > MAX_SEARCH_CHARS:
            raise UserError(f"A search can be {MAX_SEARCH_CHARS} characters at most. Use fewer words.")

    @property
    def needs_index(self) -> bool:
        return bool(self.search.strip() or self.model or self.command) or self.simulated is not None


class ListedRun(NamedTuple):
    summary: RunSummary
    number: int
    card: bytes | None


def _trigrams(words: list[str]) -> str:
    """Builds a quoted full-text query, with no operators. It only narrows the search: `instr` decides."""
    starts = ((word, at) for word in words for at in (*range(0, len(word) - 3, 2), len(word) - 3) if at >= 0)
    return " AND ".join('"' + word[at : at + 3].replace('"', '""') + '"' for word, at in starts)


def _query(traces: Traces, wanted: RunFilter, started_at: int, number: int) -> tuple[str, list[Any]]:
    tests: list[tuple[str, list[Any]]] = []
    # The index holds pseudonyms, so an email address is found by its own.
    texts = dict.fromkeys([wanted.search, traces.vault.mask(wanted.search)])
    spellings = [words for text in texts if (words := folded(text).split())]
    if spellings:
        either = " OR ".join(" AND ".join(["instr(run_index.words, ?)"] * len(words)) for words in spellings)
        tests.append((either, [word for words in spellings for word in words]))
    labels = {"command": wanted.command, "model": wanted.model, "simulated": wanted.simulated}
    for name, value in labels.items():
        if value not in (None, ""):
            # One command has few runs. A plus keeps SQLite from starting at any other index.
            plus = "+" if wanted.command and name != "command" else ""
            storable = well_formed(value) if isinstance(value, str) else value
            tests.append((f"{plus}run_index.{name} = ?", [storable]))
    if wanted.blessed is False:
        tests.append(("runs.id NOT IN (SELECT id FROM goldens)", []))
    since = min(max(int((wanted.since or 0) * 1000), 0), _END)
    tests.append(("runs.started_at >= ?", [since]))

    matches = [_trigrams(words) for words in spellings]
    if wanted.blessed or not wanted.needs_index:
        source = "goldens CROSS JOIN runs USING (id)" if wanted.blessed else "runs"
        source += " CROSS JOIN run_index USING (number)" * wanted.needs_index
        tests.append(("(runs.started_at, runs.number) < (?, ?)", [started_at, number]))
        order = "runs.started_at DESC, runs.number DESC"
    else:
        # Runs are numbered as they are first stored, so this too is newest first.
        source, key = "run_index CROSS JOIN runs USING (number)", "run_index.number"
        if matches and all(matches) and not wanted.command:
            key = "run_words.rowid"
            source = f"run_words CROSS JOIN run_index ON run_index.number = {key}"
            source += " CROSS JOIN runs USING (number)"
            tests.append(("run_words MATCH ?", [" OR ".join(f"({match})" for match in matches)]))
        tests.append((f"{key} < ?", [number]))
        if since:
            tests.append((f"{key} >= ({_FIRST_SINCE})", [since]))
        order = f"{key} DESC"
    where = " AND ".join(f"({test})" for test, _ in tests)
    query = f"SELECT {_COLUMNS} FROM {source} WHERE {where} ORDER BY {order}"
    return query, [value for _, values in tests for value in values]


async def find_runs(traces: Traces, wanted: RunFilter, cursor: str | None, limit: int) -> Page[ListedRun]:
    """Returns a page of runs, newest first. A filter that needs the index sees only indexed runs."""
    query, values = _query(traces, wanted, *(key_in(cursor, int, int) if cursor else (_END, _END)))

    def read(db: sqlite3.Connection) -> list[ListedRun]:
        rows = db.execute(f"{query} LIMIT ?", (*values, limit + 1))
        return [ListedRun(summary_of(row), *row[-2:]) for row in rows]

    found = await traces.db.scan(read)
    if len(found) <= limit:
        return Page(found)
    last = found[limit - 1]
    return Page(found[:limit], cursor_at(last.summary.started_at, last.number))


async def find_ids(traces: Traces, ids: Sequence[str]) -> list[ListedRun]:
    """Returns those of the runs that are stored."""
    query = f"SELECT {_COLUMNS} FROM runs WHERE id IN (SELECT value FROM json_each(?))"
    rows = await traces.db.scan(lambda db: db.execute(query, (dumps_text(list(ids)),)).fetchall())
    return [ListedRun(summary_of(row), *row[-2:]) for row in rows]
