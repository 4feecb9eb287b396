"""Plays batches. Every kind of worker is this, with a way to fetch batches and return results."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import structlog

from ratchet.config.load import Config
from ratchet.ledger.caps import Caps
from ratchet.ledger.ledger import Ledger
from ratchet.providers.router import Router
from ratchet.replay.batch import Batch, Failure, Played, Spent
from ratchet.replay.harness.minimal import play
from ratchet.replay.sidecar import ReplayError, Sidecar
from ratchet.replay.stage import Stage
from ratchet.skills.skillset import SkillSet
from ratchet.wire.conversation import Conversation, Message

Report = Callable[[Played | Spent], None]

# The batch's own timeout ends any wait for room in its allowance.
_WAIT_S = 10**6

log = structlog.get_logger()


async def _play_batch(batch: Batch, sidecar: Sidecar, report: Report) -> None:
    skills = {version: SkillSet(files) for version, files in batch.skills.items()}
    stages: dict[int, Stage] = {}

    async def play_job(number: int) -> None:
        job, cost = batch.jobs[number], 0

        async def ask(conversation: Conversation) -> Message:
            nonlocal cost
            reply, price = await sidecar.ask(conversation)
            cost += price
            return reply

        try:
            if job.script not in stages:
                script = batch.scripts[job.script]
                stages[job.script] = Stage(script, skills[script.version], batch.tool_classes)
            async with asyncio.timeout(batch.timeout_s):
                stretches = await play(stages[job.script], job.turns, ask)
            return report(Played(batch.id, number, stretches, None, cost))
        except ReplayError as error:
            failure = error.failure
        except TimeoutError:
            failure = Failure(
                "timeout", f"A replay took over {batch.timeout_s:g} s. Raise RATCHET_REPLAY_TIMEOUT_S."
            )
        except Exception as error:
            log.debug("replay crashed", exc_info=error)
            failure = Failure("crash", f"The harness crashed: {type(error).__name__}: {error}")
        return report(Played(batch.id, number, (), failure, cost))

    await asyncio.gather(*map(play_job, range(len(batch.jobs))))
    report(sidecar.spent())


class Player:
    def __init__(self, config: Config, router: Router, ledger: Ledger) -> None:
        self._config = config
        self._router = router
        self._ledger = ledger
        self._stopping = asyncio.Event()

    async def play(self, batch: Batch, report: Report) -> None:
        """Reports each job as it ends, and last what the batch spent."""
        sidecar = Sidecar(batch, self._router, self._ledger, self._config.secret_values, self._stopping)
        await _play_batch(batch, sidecar, report)

    def stop(self) -> None:
        """No more calls start. Those in flight finish, so that they settle at their usage."""
        self._stopping.set()
        self._ledger.stop_waiting()


@contextlib.asynccontextmanager
async def open_player(config: Config, scratch: Path) -> AsyncIterator[Player]:
    router = Router(config)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(router.close)
        await router.start()
        ledger = await Ledger.open(scratch, Caps(), wait_s=_WAIT_S, durable=False)
        stack.push_async_callback(ledger.close)
        yield Player(config, router, ledger)
