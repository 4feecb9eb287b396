"""Plays a schedule: gets each answer once, has each round judged, and stops cleanly when it must."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ratchet.arena.answers import answer_in_two_tries
from ratchet.arena.ballots import Ballot
from ratchet.arena.book import Book
from ratchet.arena.jury import Jury
from ratchet.arena.models import STOP_CODES, Models
from ratchet.arena.pool import Pool
from ratchet.arena.records import Answer, Prompt, Round
from ratchet.arena.schedule import Fixture, Schedule
from ratchet.arena.together import together
from ratchet.judge.fence import one_line
from ratchet.wire.errors import ApiError

# A bad key, no credit, or a rate limit that outlasts every pause.
_ACCOUNT_STATUSES = (401, 402, 429)


def ballot_key(round_id: str, judge: str, swapped: bool) -> tuple[str, ...]:
    return round_id, judge, "BA" if swapped else "AB"


class Tournament:
    """Judges are shown what the log holds, masked, so that a resumed or re-judged round is the same round."""

    def __init__(self, models: Models, pool: Pool, schedule: Schedule, book: Book, *, masked: bool) -> None:
        self._models = models
        self._pool = pool
        self._schedule = schedule
        self._book = book
        self._jury = Jury(models, pool)
        self._prompts_are_masked = masked
        self._asked: dict[tuple[str, ...], asyncio.Task[Answer]] = {}
        self._stopped_by: ApiError | None = None

    async def play(self, on_round: Callable[[Round], None]) -> ApiError | None:
        """Returns what stopped it short, if anything did. Calls in flight are let finish, and are kept."""
        waiting, stopping = self._schedule.waiting, self._models.stopping

        async def work() -> None:
            while waiting and not stopping.is_set():
                fixture = waiting.popleft()
                try:
                    played = await self._round(fixture)
                except ApiError as error:
                    self._stop(error)
                    waiting.appendleft(fixture)
                except Exception:
                    stopping.set()
                    raise
                else:
                    self._schedule.resolved(played)
                    on_round(played)

        await together(work() for _ in range(self._pool.rules.concurrency))
        return self._stopped_by

    def _stop(self, error: ApiError) -> None:
        if error.code != "arena_stopped":
            self._stopped_by = self._stopped_by or error
        self._models.stopping.set()

    async def _round(self, fixture: Fixture) -> Round:
        async def recall(judge: str, swapped: bool, ask: Callable[[], Awaitable[Ballot]]) -> Ballot:
            key, mask = ballot_key(fixture.id, judge, swapped), self._models.mask
            if key not in self._book.ballots:
                try:
                    ballot = await ask()
                except ApiError as error:
                    self._stop(error)
                    raise
                ballot = replace(
                    ballot, reason=mask(ballot.reason), error=ballot.error and mask(ballot.error)
                )
                await self._book.add_ballot(key, ballot)
            return self._book.ballots[key]

        a, b = await together(self._answer(key, fixture.prompt) for key in (fixture.a, fixture.b))
        prompt = fixture.prompt if self._prompts_are_masked else self._masked(fixture.prompt)
        votes, outcome = await self._jury.judge(prompt, a, b, recall)
        played = Round(id=fixture.id, prompt=prompt, a=a, b=b, votes=votes, outcome=outcome)
        await self._book.add_round(played)
        return played

    async def _answer(self, candidate: str, prompt: Prompt) -> Answer:
        key = (candidate, prompt.id)
        if key in self._book.answers:
            return self._book.answers[key]
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(self._generate(candidate, prompt))
        return await self._asked[key]

    async def _generate(self, key: str, prompt: Prompt) -> Answer:
        candidate, mask = self._pool.candidate(key), self._models.mask
        assert candidate
        try:
            silence_s = self._pool.rules.stream_read_timeout_s
            answer = await answer_in_two_tries(self._models, candidate, prompt.text, silence_s)
            answer = replace(answer, text=mask(answer.text), reasoning=mask(answer.reasoning))
        except ApiError as error:
            # These are no fault of the model's, so its rounds wait for the next run and are not voided.
            if error.code in (*STOP_CODES, "upstream_unreachable") or error.status in _ACCOUNT_STATUSES:
                self._stop(error)
                raise
            answer = Answer(model=key, error=one_line(mask(error.message), 600))
        await self._book.add_answer((key, prompt.id), answer)
        return answer

    def _masked(self, prompt: Prompt) -> Prompt:
        mask = self._models.mask
        metadata = self._models.mask_json(prompt.metadata)
        return Prompt(prompt.id, mask(prompt.text), mask(prompt.category), metadata)
