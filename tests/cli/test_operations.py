import asyncio
import contextlib
import random
import shutil
import sqlite3
import subprocess
import time
from decimal import Decimal

import pytest

from ratchet.store.database import Database, StoreError
from ratchet.store.rows import insert_rows
from ratchet.traces.purge import purge_runs
from ratchet.traces.recording.calls import CallRecord, CallRow, write_records
from ratchet.traces.runs import list_runs, load_run, task_of
from ratchet.traces.schema import TRACES_MIGRATIONS
from ratchet.traces.store import open_traces_file
from tests.support.commands import ratchet, ratchet_json, refused
from tests.support.ledger.money import CHAT, charged, chat, client_for, query, until, user
from tests.support.project import wait_until
from tests.support.upstream import text

EMAIL = "maria.keller@post.example.org"


@pytest.fixture(autouse=True)
def provider(project, upstream):
    project.use(upstream)


async def record(project, *tasks, **env):
    async with project.proxy(**env) as proxy:
        return [(await proxy.post(CHAT, json=chat(task))).headers["x-ratchet-run-id"] for task in tasks]


async def stored_tasks(project):
    async with project.services() as services:
        traces = await services.traces()
        return [task_of((await load_run(traces, run.id)).conversation) for run in await list_runs(traces)]


def on_disk(project):
    """Read by another process: closing a file here would drop this one's SQLite locks on it."""
    files = [path for path in project.data.iterdir() if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def bless(project, run_id):
    query(project.data / "traces.db", "INSERT INTO goldens (id, at, content) VALUES (?, 0, '{}')", run_id)


def age(project, run_id, days):
    update = "UPDATE runs SET started_at = started_at - ?1, updated_at = updated_at - ?1 WHERE id = ?2"
    query(project.data / "traces.db", update, days * 86_400_000, run_id)


@pytest.mark.slow
async def test_purged_content_is_gone_from_the_files_and_goldens_and_spend_stay(project):
    system = {"role": "system", "content": "the walrus prompt " * 200}
    async with project.proxy(RATCHET_DEBUG="true") as proxy:
        kept = (await proxy.post(CHAT, json=chat("the heron task"))).headers["x-ratchet-run-id"]
        await proxy.post(CHAT, json=chat() | {"messages": [system, user("the walrus task")]})
        await proxy.pipeline.recorder.flush()
        bless(project, kept)
        spend = ratchet_json(project, "spend", "--by", "run")
        assert ratchet_json(project, "purge", "--all", "--dry-run")["runs"] == 1
        assert b"walrus" in on_disk(project)
        assert ratchet_json(project, "purge", "--all")["runs"] == 1
        assert b"walrus" not in on_disk(project)
        assert ratchet_json(project, "spend", "--by", "run") == spend
    assert await stored_tasks(project) == ["the heron task"]


@pytest.mark.slow
async def test_no_scrap_is_left_where_purged_and_kept_runs_shared_a_page(project):
    """Deleting moves rows between pages, and SQLite does not wipe the place that a row moved from."""
    dice, records, kept = random.Random(0), [], []
    for n in range(3000):
        word = dice.choice([b"heron ", b"walrus ", b"walrus "])
        values = dict.fromkeys(CallRow.__struct_fields__, 0) | {
            "id": n,
            "run_id": f"r{n}",
            "at": dice.randrange(1000),
        }
        values["content"] = word * dice.choice([5, 20, 60, 200, 900])
        records.append(CallRecord(CallRow(**values), {}, False, None))
        kept += [(f"r{n}", 0, "{}")] * (word == b"heron ")
    db = await open_traces_file(project.data)
    await db.write(lambda connection: write_records(connection, records))
    await db.write(lambda connection: insert_rows(connection, "INSERT INTO goldens (id, at, content)", kept))
    await db.close()
    size = db.path.stat().st_size
    assert ratchet_json(project, "purge", "--all")["runs"] == 3000 - len(kept)
    assert on_disk(project).count(b"walrus") == 0
    assert db.path.stat().st_size < size / 2


@pytest.mark.slow
async def test_a_purge_that_a_long_read_holds_up_says_so(project):
    await record(project, "the walrus task")
    db = await Database.open(
        project.data / "traces.db", TRACES_MIGRATIONS, durable=False, busy_timeout_s=0.02
    )
    try:
        with contextlib.closing(sqlite3.connect(db.path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM runs")
            with pytest.raises(StoreError, match="long read"):
                await purge_runs(db, time.time())
        await purge_runs(db, time.time())
        assert b"walrus" not in on_disk(project)
    finally:
        await db.close()


async def test_a_run_that_goes_on_after_a_purge_can_still_be_read(project):
    async with project.proxy() as proxy:
        await proxy.post(CHAT, json=chat("First"))
        await proxy.pipeline.recorder.flush()
        ratchet(project, "purge", "--all")
        await proxy.post(CHAT, json=chat() | {"messages": [user("First"), text("Hello."), user("Second")]})
        await proxy.pipeline.recorder.flush()
        traces = await proxy.services.traces()
        [summary] = await list_runs(traces)
        run = await load_run(traces, summary.id)
    assert run.partial or len(run.conversation.messages) == 4


@pytest.mark.slow
async def test_purge_and_retention_take_only_old_runs(project):
    for run_id, days in zip(await record(project, "new", "old", "older"), (0, 10, 40), strict=True):
        age(project, run_id, days)
    assert "Purged 1 run last active before" in ratchet(project, "purge", "--older-than", "30d").stdout
    project.serve(RATCHET_RETENTION_DAYS="7")
    wait_until(lambda: query(project.data / "traces.db", "SELECT count(*) FROM runs") == [(1,)])
    assert await stored_tasks(project) == ["new"]


@pytest.mark.slow
async def test_a_lost_key_is_forgotten_only_when_asked_and_only_when_lost(project):
    await record(project, f"Write to {EMAIL}")
    assert "right key" in refused(project, "purge", "--forget-key")
    (project.root / "var" / "pii.key").unlink()
    assert "--forget-key" in refused(project, "serve")
    ratchet(project, "purge", "--forget-key")
    await record(project, f"Call {EMAIL}")
    new, old = await stored_tasks(project)
    assert new == f"Call {EMAIL}"
    assert old.startswith("Write to ")
    assert EMAIL not in old


@pytest.mark.slow
async def test_a_backup_taken_under_load_restores(project, upstream):
    server, stop = project.serve(), asyncio.Event()

    async def keep_calling(client):
        while not stop.is_set():
            assert (await client.post(CHAT, json=chat(f"Write to {EMAIL}"))).is_success
            await asyncio.sleep(0.02)

    upstream.delay = 0.02
    async with client_for(server) as client:
        load = asyncio.gather(*(keep_calling(client) for _ in range(8)))
        await until(lambda: len(upstream.requests) > 30)
        billed_before = upstream.bill
        await asyncio.to_thread(project.run, "backup", "backups/monday")
        stop.set()
        await load
    server.terminate()
    server.wait()
    assert [path.name for path in (project.root / "backups").iterdir()] == ["monday"]
    shutil.rmtree(project.root / "var")
    (project.root / "backups" / "monday").rename(project.root / "var")
    for name in ("ledger.db", "traces.db"):
        assert query(project.data / name, "PRAGMA integrity_check") == [("ok",)]
    spend = ratchet_json(project, "spend")
    assert billed_before <= Decimal(spend["today_usd"]) == charged(project)
    assert spend["reserved_usd"] == "0.00"
    await record(project, f"Write to {EMAIL}")
    tasks = await stored_tasks(project)
    assert len(tasks) > 10
    assert set(tasks) == {f"Write to {EMAIL}"}


async def test_a_backup_never_overwrites_and_can_leave_the_key_out(project):
    assert "nothing to back up" in refused(project, "backup", "copy")
    await record(project, "Hi")
    assert "no PII key" in ratchet(project, "backup", "copy", "--no-with-key").stdout
    assert sorted(path.name for path in (project.root / "copy").rglob("*")) == [
        "data",
        "ledger.db",
        "traces.db",
    ]
    assert "never overwrites" in refused(project, "backup", "copy")
    for hopeless in ("ratchet.toml/copy", "x" * 300):
        assert "Name a writable folder" in refused(project, "backup", hopeless)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "Say what to purge"),
        ("--older-than=30", "Give a span"),
        ("--older-than=", "Give a span"),
        ("--older-than=6m", "minutes or months"),
        ("--older-than=2999-01-01", "future"),
        ("--all --older-than=1d", "Give one of"),
        ("--forget-key --dry-run", "Give one of"),
    ],
)
def test_a_doubtful_purge_is_refused(project, arguments, complaint):
    assert complaint in refused(project, "purge", *arguments.split())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "command"), [("ledger.db", ["spend"]), ("traces.db", ["purge", "--all"])])
async def test_a_file_from_a_newer_version_is_left_untouched(project, name, command):
    await record(project, "Hi")
    query(project.data / name, "PRAGMA user_version = 999")
    before = (project.data / name).read_bytes()
    for arguments in (command, ["serve"]):
        assert "Upgrade Ratchet" in refused(project, *arguments)
    assert (project.data / name).read_bytes() == before


@pytest.mark.slow
def test_a_backup_holds_the_guarded_skills_and_a_purge_reaches_what_repair_set_aside(project, tmp_path):
    project.write("var/skills/refunds/SKILL.md", "---\nname: refunds\ndescription: Refund.\n---\nPay.\n")
    for command in (["init", "--guard"], ["spend"], ["runs", "list"], ["backup", tmp_path / "copy"]):
        ratchet(project, *command)
    project.git("clone", "--mirror", tmp_path / "copy" / "skills.bundle", tmp_path / "restored")
    project.git("-C", tmp_path / "restored", "cat-file", "-e", "refs/ratchet/approved:refunds/SKILL.md")

    for name in ("traces.db", "ledger.db"):
        (project.data / name).write_text("A private conversation")
    ratchet(project, "repair", "--from", tmp_path / "copy")
    for span, left in ((["--older-than", "1d"], ["ledger.db", "traces.db"]), (["--all"], ["ledger.db"])):
        ratchet(project, "purge", *span)
        assert sorted(path.name for path in project.data.glob("damaged-*/*.db")) == left
