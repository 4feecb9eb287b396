"""Hands replays to a runner in batches, each with an allowance reserved in the main ledger."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ratchet.config.load import Config
from ratchet.config.money import dollars
from ratchet.ledger.entries import Claim, Reservation, Settlement, forfeited, released
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.report import room_for
from ratchet.replay.batch import Batch, Failure, Job, Played, Script
from ratchet.replay.pricing import Price
from ratchet.replay.runner.base import Runner, WorkerLostError
from ratchet.skills.skillset import SkillSet
from ratchet.wire.errors import ApiError

_BATCHES_AT_ONCE = 3
# Time for a worker to start, and to report after its own timeout.
_GRACE_S = 60
# How many times its likely cost a batch is allowed, on the first attempt and on the second.
_MARGINS = (3, 12)


@dataclass(frozen=True)
class Order:
    script: Script
    skills: SkillSet
    price: Price
    turns: tuple[int, ...] | None = None


class Dispatcher:
    """`payer` says under which purpose and caps the allowances are reserved."""

    def __init__(
        self, config: Config, ledger: Ledger, runner: Runner, payer: Claim, on_played: Callable[[], None]
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._runner = runner
        self._payer = payer
        self._on_played = on_played
        self._lanes = asyncio.Semaphore(_BATCHES_AT_ONCE)
        self._reserving = asyncio.Lock()
        self._running = 0
        self._one_ended = asyncio.Event()
        self.spent = 0
        self.played = 0
        # Why nothing more will be replayed.
        self.halted: Failure | None = None

    async def play(self, orders: Sequence[Order]) -> list[Played]:
        """One result for each order, in order."""
        results: dict[int, Played] = {}
        size, by_model = self._config.settings.ratchet_batch_size, dict[str, list[int]]()
        for number, order in enumerate(orders):
            by_model.setdefault(order.script.model, []).append(number)
        groups = [each[at : at + size] for each in by_model.values() for at in range(0, len(each), size)]
        batches = asyncio.gather(
            *(self._see_through({n: orders[n] for n in group}, results) for group in groups)
        )
        try:
            await asyncio.shield(batches)
        except asyncio.CancelledError:
            self.halted = Failure("stopped", "The check was stopped.")
            self._runner.stop()
            await batches
            raise
        return [results[number] for number in range(len(orders))]

    async def _see_through(self, orders: dict[int, Order], results: dict[int, Played]) -> None:
        again = {"allowance", "crash"} if self._config.settings.ratchet_replay_retry_once else {"allowance"}
        async with self._lanes:
            for margin in _MARGINS:
                played = await self._attempt(list(orders.values()), margin)
                results.update(zip(orders, played, strict=True))
                failures = {number: failure for number in orders if (failure := results[number].failure)}
                for failure in failures.values():
                    if failure.kind == "upstream" or (failure.kind == "cap" and margin == _MARGINS[-1]):
                        self.halted = self.halted or failure
                orders = {n: orders[n] for n, failure in failures.items() if failure.kind in (*again, "cap")}
                if self.halted or not orders:
                    break

    async def _attempt(self, orders: list[Order], margin: int) -> list[Played]:
        likely = sum(order.price.of(order.turns) for order in orders)
        worst = max(order.price.worst_call for order in orders)
        wanted = margin * likely + max(margin // 2, len(orders)) * worst
        allowance = await self._reserve(orders[0].script.model, likely, worst, wanted)
        if isinstance(allowance, Failure):
            return [Played("", number, failure=allowance) for number in range(len(orders))]
        try:
            played = await self._run(orders, allowance)
        finally:
            self._running -= 1
            self._one_ended.set()
        if allowance.amount == wanted:
            return played
        left = f"Only {dollars(allowance.amount)} could be reserved for replays, and it ran out."
        capped = Failure("cap", f"A spending cap was reached. {left} See `ratchet spend`.")
        return [
            replace(p, failure=capped) if p.failure and p.failure.kind == "allowance" else p for p in played
        ]

    async def _reserve(self, model: str, likely: int, worst: int, wanted: int) -> Reservation | Failure:
        lifetime_s = self._config.settings.ratchet_replay_timeout_s + 2 * _GRACE_S
        claim = replace(self._payer, model=model, replay=True, lifetime_s=lifetime_s, at_least=worst)
        enough = min(wanted, 2 * likely + worst)
        async with self._reserving:
            while not self.halted:
                self._one_ended.clear()
                await self._ledger.flush()
                room = await room_for(self._ledger, claim)
                if self._running and room is not None and room < 2 * enough:
                    # This check's other batches will give back what they do not use.
                    await self._one_ended.wait()
                    continue
                # Half of what is left stays for live agents, unless the batch cannot run without it.
                amount = wanted if room is None else min(wanted, max(enough, room // 2))
                try:
                    allowance = await self._ledger.reserve(replace(claim, amount=amount))
                except ApiError as error:
                    self.halted = Failure("cap" if error.status == 429 else "crash", error.message)
                else:
                    self._running += 1
                    return allowance
        return self.halted

    async def _run(self, orders: list[Order], allowance: Reservation) -> list[Played]:
        played: dict[int, Played] = {}
        settlement, failure = released(allowance), Failure("crash", "The worker gave no result for a replay.")

        def on_played(result: Played) -> None:
            played[result.job] = result
            if not result.failure:
                self.played += 1
                self._on_played()

        try:
            if self.halted:
                failure = self.halted
            elif await self._ledger.claim_once(allowance):
                settlement = forfeited(allowance)
                batch = self._batch(orders, allowance)
                async with asyncio.timeout(batch.timeout_s + _GRACE_S):
                    spent = await self._runner.run(batch, on_played)
                tokens = spent.input_tokens, spent.output_tokens
                settlement = Settlement(allowance.id, spent.amount, "usage", spent.estimated, *tokens)
        except (WorkerLostError, TimeoutError) as error:
            charged = f"Its allowance of {dollars(allowance.amount)} was charged."
            failure = Failure("crash", f"{str(error) or 'The worker stopped answering.'} {charged}")
        finally:
            self._ledger.settle(settlement)
            self.spent += settlement.amount
        return [played.get(number) or Played("", number, failure=failure) for number in range(len(orders))]

    def _batch(self, orders: list[Order], allowance: Reservation) -> Batch:
        scripts = {id(order.script): order.script for order in orders}
        return Batch(
            id=secrets.token_hex(8),
            allowance=allowance.amount,
            timeout_s=self._config.settings.ratchet_replay_timeout_s,
            tool_classes=self._config.file.tools,
            skills={order.skills.digest: dict(order.skills.files) for order in orders},
            scripts=tuple(scripts.values()),
            jobs=tuple(Job(list(scripts).index(id(order.script)), order.turns) for order in orders),
        )
