"""Takes one edit from the queue to its ruling. A verdict counts only for the base that it was given."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import structlog
from msgspec.structs import replace

from ratchet.config.errors import UserError
from ratchet.control.checker import Checker, CheckJob
from ratchet.control.guard.core import Guard, Turn
from ratchet.control.guard.intake import follow_head, take_in
from ratchet.control.guard.locks import in_thread
from ratchet.control.guard.policy import rule
from ratchet.control.guard.records import Purse, Record
from ratchet.control.guard.repo import changes_between
from ratchet.control.guard.versions import Conflict, require_readable, skills_of
from ratchet.gate.verdict import Verdict
from ratchet.store.database import StoreError
from ratchet.wire.errors import ApiError

log = structlog.get_logger()

_TRIES = 3
_PAUSE_S = 0.5
_PROGRESS_EVERY_S = 0.5


class Disturbed(Exception):
    """git is at work, or a file that would be replaced has a write that is not taken in yet."""


def git_busy(sign: Path) -> ApiError:
    return ApiError(409, "git_busy", f"A git operation is in progress ({sign}). Finish it first.")


def title(verb: str, record: Record) -> str:
    return f"{verb} {record.edit.id} to {', '.join(record.edit.skills)}"[:200]


def conflict_text(record: Record, conflict: Conflict) -> str:
    return (
        f"{conflict.path} has changed since, in a way that it cannot be merged with. "
        f"Write it again: `git show {record.edit.candidate[:12]}` has what was written."
    )


async def merge(turn: Turn, record: Record) -> None:
    """Its base must be what is approved now."""
    message = f"{title('Merge', record)}\n\n{record.edit.why}"
    commit = await turn.next_commit(await turn.guard.version(record.edit.candidate), message)
    await turn.advance(commit, [replace(record, applied=(turn.commit, commit))], message)


async def on_approved(turn: Turn, record: Record) -> Record:
    """Raises Conflict."""
    guard, edit = turn.guard, record.edit
    if await guard.version(edit.base) == turn.approved:
        return record
    candidate = await in_thread(guard.carried, edit.base, edit.candidate, turn.approved)
    moved = await in_thread(guard.proposing, record, turn.commit, candidate)
    # An edit that is all there already keeps the names and the diff that tell what it was.
    told = (
        replace(moved.edit, skills=edit.skills, diff=edit.diff) if candidate == turn.approved else moved.edit
    )
    return replace(moved, edit=told, attempt=record.attempt + 1)


@dataclass(frozen=True)
class Judge:
    guard: Guard
    checker: Checker
    purse: Callable[[], Awaitable[Purse]]
    # No watcher is running, so nobody else will take in a write that stands in the way of a merge.
    is_alone: bool = False

    async def judge(self, edit_id: str) -> None:
        """Cancelled or killed, it leaves the edit `checking`, to be taken up again."""
        if not (record := await self.begin(edit_id)):
            return None
        try:
            outcome: Verdict | str = await self.check(record)
        except UserError as error:
            outcome = str(error)
        except Exception as error:
            log.exception("check failed", edit=edit_id)
            outcome = f"Ratchet failed with {type(error).__name__}. See the log."
        while True:
            with contextlib.suppress(Disturbed):
                return await self.conclude(record, outcome)
            await asyncio.sleep(_PAUSE_S)

    async def begin(self, edit_id: str) -> Record | None:
        async with self.guard.turn() as turn:
            record = await self.guard.records.get(edit_id)
            if not record or record.edit.state not in ("queued", "checking"):
                return None
            try:
                record = record if record.applied else await on_approved(turn, record)
            except Conflict as conflict:
                await turn.decide([record.moved("held", conflict_text(record, conflict))])
                return None
            if not record.applied and await self.guard.version(record.edit.candidate) == turn.approved:
                await turn.decide([record.moved("superseded", "The approved skills already have all of it.")])
                return None
            why = f"It is being checked against {record.edit.base[:10]}."
            record = record.moved("checking", why)
            await turn.decide([record])
            return record

    def _job(self, record: Record) -> CheckJob:
        repo, edit = self.guard.repo, record.edit
        base, candidate = (
            skills_of(repo, self.guard.source, repo.version(c)) for c in (edit.base, edit.candidate)
        )
        require_readable(base, candidate)
        return CheckJob(
            base=dict(base.files),
            candidate=dict(candidate.files),
            base_label=edit.base[:10],
            edit_id=edit.id,
            resume_as=f"{edit.id}/{record.attempt}",
        )

    async def check(self, record: Record) -> Verdict:
        counts, told = [0, 0], [-1, -1]

        def count(played: int, asked: int) -> None:
            counts[:] = played, asked

        async def tell() -> None:
            if (now := list(counts)) != told:
                with contextlib.suppress(StoreError):
                    await self.guard.records.progress(record.edit.id, now[0], now[1])
                told[:] = now

        async def keep_telling() -> None:
            while True:
                await tell()
                await asyncio.sleep(_PROGRESS_EVERY_S)

        job, teller = await in_thread(self._job, record), asyncio.create_task(keep_telling())
        try:
            result = await self.checker(job, count)
        finally:
            teller.cancel()
        await tell()
        return result.outward

    async def conclude(self, begun: Record, outcome: Verdict | str) -> None:
        """Raises Disturbed."""
        guard = self.guard
        async with guard.turn() as turn:
            if sign := await in_thread(guard.repo.under_way):
                raise git_busy(sign) if self.is_alone else Disturbed
            await follow_head(turn)
            record = await guard.records.get(begun.edit.id)
            if not record or (record.edit.state, record.attempt) != ("checking", begun.attempt):
                return None
            if isinstance(outcome, str):
                return await turn.decide([_failed(record, outcome)])
            if not record.applied and await guard.version(record.edit.base) != turn.approved:
                why = f"The approved skills changed while {outcome.id} was made, so it is checked again."
                return await turn.decide([record.queued(why)])
            ruling = rule(outcome, guard.policy, record)
            record = record.moved(
                **ruling._asdict(),
                verdict_id=outcome.id,
                decision=outcome.decision,
                simulated=outcome.simulated,
            )
            if ruling.state == "merged":
                touched = changes_between(turn.approved, await guard.version(record.edit.candidate))
                if not touched.keys().isdisjoint(writes := await turn.writes()):
                    if self.is_alone:
                        await take_in(turn, writes, touching=touched)
                    raise Disturbed
                await merge(turn, record)
            else:
                await turn.decide(
                    [replace(record, purse=await self.purse() if ruling.waiting_for_money else None)]
                )
        log.info(f"edit {ruling.state}", edit=record.edit.id, skills=", ".join(record.edit.skills))
        return None


def _failed(record: Record, why: str) -> Record:
    """A retry takes up what the failed check had paid for."""
    if record.failures + 1 < _TRIES:
        return replace(
            record.moved("queued", f"Its check failed, and is tried again. {why}"),
            failures=record.failures + 1,
        )
    why = f"It could not be checked. {why} `ratchet replay` tries again."
    return record.moved("observed" if record.applied else "held", why)
