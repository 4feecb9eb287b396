"""The path of every model call: reserve, forward, settle, record."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ratchet.config.purposes import JUDGE_PURPOSES
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.models import Claim, forfeited
from ratchet.ledger.users import user_of
from ratchet.providers.upstream import BrokenError, NotSentError, Route, Routes
from ratchet.proxy.attachments.sizes import measure
from ratchet.proxy.breaker import Breaker, Breakers
from ratchet.proxy.cohort import Cohort
from ratchet.proxy.connection import JSON, SIMULATED, Caller, Sink, answer, passed_on, served_by
from ratchet.proxy.forward import Forwarder, read_all, refuse_redirect, unreachable
from ratchet.proxy.open_call import OpenCall, ProviderFailure, ProxyStats
from ratchet.proxy.token_bounds import InputBounds, explain_worst_case
from ratchet.store.database import StoreError
from ratchet.traces.recording.recorder import Ending, Recorder
from ratchet.traces.store import Cache
from ratchet.util.errors import ApiError
from ratchet.util.jsonio import Json, dumps, loads
from ratchet.util.logging import log, scrub_values
from ratchet.util.money import usd_text
from ratchet.wire.dialect import Dialect, Reply
from ratchet.wire.request import Request

# How long a call goes on after its client has left, since only its end says what it cost.
DRAIN_S = 120.0
# Ends a call whose client or provider trickles for ever, and with it the hold on its reservation.
LONGEST_CALL_S = 3600.0
_WRITTEN_WITHIN_S = 0.1


class Quote(Struct, frozen=True):
    """A request as it would be sent, and the most that it could cost."""

    request: Request
    route: Route
    body: Json
    payload: bytes
    input_tokens: int
    worst_case: int
    # Whether the output limit is the client's.
    own_limit: bool


class Receipt(Struct, frozen=True):
    """A call's reply, and what it cost in nano-dollars."""

    reply: Reply | None
    cost: int
    cached: bool = False


class Pipeline:
    """Runs model calls under the caps. Every call of an agent, a judge or a replay goes through `serve`."""

    def __init__(
        self,
        routes: Routes,
        ledger: Ledger,
        recorder: Recorder | None = None,
        cache: Cache | None = None,
        *,
        secrets: Collection[str] = (),
    ) -> None:
        self.routes = routes
        self.ledger = ledger
        self.recorder = recorder
        self.tally = ProxyStats()
        self.breakers = Breakers(lambda: ledger.clock())
        self.drain_s = DRAIN_S
        # Told of each settled call, with its model's name as it may be shown.
        self.on_ended: Callable[[OpenCall, str], None] | None = None
        self._secrets = secrets
        self._cache = cache
        self.bounds = InputBounds(ledger)
        self._cohort = Cohort()
        self._forwarder = Forwarder(self._finish, self._cohort, secrets)
        # The calls at providers, oldest first, each with its deadline and the time that it was sent.
        self._sent: dict[OpenCall, tuple[asyncio.Timeout, float]] = {}
        self._overdue: asyncio.TimerHandle | None = None

    def quote(self, dialect: Dialect, body: Json, caller: Caller) -> Quote:
        """What would be sent and the most that it could cost. Blocks to read files. Raises ApiError."""
        request = Request(dialect, body, caller.headers)
        measure(request.limits.attachments)
        return self._quote(request, self._route(dialect, request.limits.model, caller))

    async def quote_async(self, dialect: Dialect, body: Json, caller: Caller) -> Quote:
        """As `quote`, without blocking the event loop."""
        parts = dialect, body, caller.headers
        request = await asyncio.to_thread(Request, *parts) if caller.bulky else Request(*parts)
        await self._cohort.end_step(caller.body_bytes)
        await self.bounds.prepare(request, route := self._route(dialect, request.limits.model, caller))
        return self._quote(request, route)

    def _route(self, dialect: Dialect, model: str, caller: Caller) -> Route:
        return self.routes.route(dialect, model, caller.purpose, caller.backup)

    def _quote(self, request: Request, route: Route) -> Quote:
        outbound, own_limit = dict(request.body), request.limits.output_limit is not None
        route.adapt_request(outbound, request.limits)
        # Always encoded afresh, so that the provider cannot read a repeated key differently than we did.
        payload = request.encode(outbound)
        tokens = self.bounds.bound(request, route, len(payload))
        worst_case = route.worst_case(request.limits, tokens)
        return Quote(request, route, outbound, payload, tokens, worst_case, own_limit)

    async def serve(
        self,
        dialect: Dialect,
        body: Json,
        caller: Caller,
        sink: Sink,
        on_admitted: Callable[[OpenCall], None] | None = None,
    ) -> Receipt:
        """Reserve for a call, forward it, write its answer to the sink, then settle and record it.

        Raises ApiError. Only a stream that runs out of time has been written to the sink by then.
        """
        with self._cohort:
            await self._cohort.end_step(caller.body_bytes)
            quote = await self.quote_async(dialect, body, caller)
            await self._cohort.end_step(caller.body_bytes)
            key = self._cache_key(quote, caller)
            if key and not caller.fresh and (receipt := await self._serve_cached(key, quote, caller, sink)):
                return receipt
            # A model that costs nothing cannot drain a cap, however it fails.
            breaker = self.breakers.of(quote.route.provider, quote.route.model) if quote.worst_case else None
            try:
                if breaker:
                    await breaker.check(lambda: quote.route.probe(dialect.path))
            except ApiError as error:
                self._count_held_back(quote.route, error)
                raise
            call = await self._admit(quote, caller, sink)
            if on_admitted:
                on_admitted(call)
            try:
                data = await self._send(call, quote, breaker, sink)
            except ApiError as error:
                self._count_held_back(quote.route, error)
                # If this call opened the breaker, its retry should not come before the trial.
                error.retry_after_s = breaker.retry_after_s() if breaker else 1
                raise
            await self._cohort.end_step()
        assert call.settlement
        if self._cache and key and data and _is_worth_caching(call.reply):
            with contextlib.suppress(StoreError):
                await self._cache.put({key: data})
        return Receipt(call.reply, call.settlement.amount)

    async def _send(self, call: OpenCall, quote: Quote, breaker: Breaker | None, sink: Sink) -> bytes | None:
        self.tally.in_flight += 1
        try:
            call.billed = "nothing"
            if sink.left:
                raise ApiError(499, "client_left", "The client left before the call was sent.")
            call.attempt = breaker.begin() if breaker else None
            call.billed = "all"
            async with asyncio.timeout(None) as deadline:
                self._sent[call] = deadline, time.monotonic()
                self._overdue = self._overdue or asyncio.get_running_loop().call_later(
                    LONGEST_CALL_S, self._end_overdue
                )
                sink.on_leaving(lambda: self._drain(call, deadline))
                return await self._forwarder.forward(call, quote.body, quote.payload, sink)
        except TimeoutError:
            call.failure = call.failure or ProviderFailure(
                "timeout", "its client had left" if sink.left else ""
            )
            message = "The provider took too long. The call may be billed, so its worst case is booked."
            raise ApiError(504, "upstream_timeout", message) from None
        finally:
            self.tally.in_flight -= 1
            self._sent.pop(call, None)
            self._end(call, sink)

    def _end_overdue(self) -> None:
        """Times out the calls that have run for too long. One timer serves all, since setting one is dear."""
        loop, self._overdue = asyncio.get_running_loop(), None
        for deadline, sent_at in self._sent.values():
            if (left_s := sent_at + LONGEST_CALL_S - time.monotonic()) > 0:
                self._overdue = loop.call_later(left_s, self._end_overdue)
                break
            if not deadline.expired():
                deadline.reschedule(loop.time())

    async def _admit(self, quote: Quote, caller: Caller, sink: Sink) -> OpenCall:
        recorder = self.recorder if caller.recorded else None
        placement = await recorder.begin(quote.request, caller.run_id) if recorder else None
        if caller.disposable and placement and placement.only_extends:
            # Parsed, a history takes several times its bytes, and many held at once outgrow the CPU's cache.
            quote.request.turns.clear()
        try:
            if placement and placement.history_tokens:
                quote = self._with_history(quote, placement.history_tokens)
            limits = quote.request.limits
            claim = Claim(
                amount=quote.worst_case,
                purpose=caller.charge_to or caller.purpose,
                model=self._label(quote.route),
                simulated=quote.route.simulated,
                run_id=placement.run_id if placement else None,
                key=caller.key,
                job_budget=caller.job_budget,
                user=user_of(caller.key, caller.headers, quote.request.body),
                asked_models=(limits.model, *limits.fallback_models),
                is_retry=caller.is_moved,
            )
            reservation = await self.ledger.reserve(claim, lambda: sink.left, self._cohort.has_one_call)
        except BaseException as error:
            if recorder and placement:
                recorder.withdraw(placement)
            if isinstance(error, ApiError) and error.code == "budget_exceeded":
                parts = explain_worst_case(
                    quote.request, quote.route, quote.input_tokens, own_limit=quote.own_limit
                )
                raise ApiError(error.status, error.code, f"{error.message}\n{parts}") from None
            raise
        return OpenCall(quote.request, quote.route, caller, reservation, placement, quote.input_tokens)

    def _label(self, route: Route) -> str:
        return self.recorder.label(route.model) if self.recorder else route.model

    def _with_history(self, quote: Quote, history_tokens: int) -> Quote:
        """A run's last usage bounds what the server holds of it, even after a restart or a hand-off."""
        request, route, limits = quote.request, quote.route, quote.request.limits
        if not (limits.previous_id or limits.stored_input):
            return quote
        tokens = self.bounds.bound(request, route, len(quote.payload), history_tokens)
        return replace(quote, input_tokens=tokens, worst_case=route.worst_case(limits, tokens))

    def _drain(self, call: OpenCall, deadline: asyncio.Timeout) -> None:
        if call.settlement or deadline.expired():
            return
        when = asyncio.get_running_loop().time() + self.drain_s
        deadline.reschedule(min(when, deadline.when() or when))
        if call.attempt:
            call.attempt.breaker.abandon(call.attempt)
        if self.recorder and call.placement:
            self.recorder.withdraw(call.placement)

    async def _finish(self, call: OpenCall, sink: Sink) -> None:
        """End a call whose client has yet to see the end of the answer."""
        if (waits := self._end(call, sink)) and self.recorder:
            await self.recorder.wait_for(waits)
        if call.caller.backup and call.settlement and call.settlement.token_counts:
            # The next call may reach another process, which learns from the ledger where to send it.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WRITTEN_WITHIN_S):
                    await self.ledger.flush()

    def _end(self, call: OpenCall, sink: Sink) -> list[asyncio.Future[Any]] | None:
        """Settle and record a call, once. It has no await, so nothing can come before the settlement."""
        if call.settlement:
            return None
        call.settlement = forfeited(call.reservation)
        try:
            call.settlement = call.price()
            call.settlement = self.bounds.learn(call.request, call.route, call.reply, call.settlement)
            if call.caller.backup and call.reply:
                call.settlement = self.bounds.learn_names(
                    call.request, call.route, call.reply, call.settlement
                )
        finally:
            self.ledger.settle(call.settlement)
            if call.attempt:
                call.attempt.breaker.end(call.attempt, call.outcome)
        self.tally.ended(call, call.settlement)
        self._count_ended(call)
        if call.failure:
            self._log_failure(call, call.failure, call.settlement.amount)
        route, reply = call.route, call.reply
        if self.on_ended:
            self.on_ended(call, self._label(route))
        if self.recorder and call.placement:
            cost, delivered = call.settlement.amount, not sink.left
            ending = Ending(call.status, route.model, cost, route.simulated, reply, delivered, route.provider)
            return self.recorder.finish(call.placement, ending)
        return None

    def count_refusal(self, error: ApiError) -> None:
        """Counts an error that the proxy answered. The ledger and the breakers count their own."""
        self.tally.refused(error)
        if error.code in ("invalid_api_key", "key_required"):
            self.ledger.counts.add(error.code)
        elif error.code == "model_unpriced":
            # It names the model, as the client wrote it.
            advice = error.message.partition(":\n")[0] + "."
            self.ledger.counts.add(error.code, "", self.recorder.label(advice) if self.recorder else advice)

    def _count_held_back(self, route: Route, error: ApiError) -> None:
        if error.code == "provider_down":
            self.ledger.counts.add(error.code, route.provider, model=self._label(route))

    def _count_ended(self, call: OpenCall) -> None:
        """Leaves word of the provider's health and the recorder's, for a dashboard in any process."""
        counts, recorder = self.ledger.counts, self.recorder
        if not call.route.simulated and (news := call.provider_news):
            counts.add(news[0], call.route.provider, news[1], model=self._label(call.route))
        if recorder and recorder.failure:
            counts.add("not_recorded", "", recorder.failure)
        elif recorder and not recorder.is_healthy:
            counts.add("recording_behind", "", f"{recorder.lag_s:.0f} s")

    def _log_failure(self, call: OpenCall, failure: ProviderFailure, booked: int) -> None:
        # A client's own mistake is the client's to report.
        write = log.info if failure.kind == "rejected" else log.warning
        write(
            "provider call failed",
            provider=call.route.provider,
            kind=failure.kind,
            status=call.status,
            cause=scrub_values(failure.cause, self._secrets)[:200],
            booked_usd=usd_text(booked),
        )

    def _cache_key(self, quote: Quote, caller: Caller) -> str | None:
        """Only judges are cached: an agent or a replay that asks twice wants two samples."""
        if not self._cache or caller.purpose not in JUDGE_PURPOSES or quote.request.limits.stream:
            return None
        asker = (caller.purpose, caller.key and caller.key.name)
        asked = (quote.route.provider, quote.route.simulated, quote.request.dialect.name)
        return hashlib.sha256(dumps((asker, asked)) + quote.payload).hexdigest()

    async def _serve_cached(self, key: str, quote: Quote, caller: Caller, sink: Sink) -> Receipt | None:
        assert self._cache
        try:
            data = await self._cache.get(key)
        except StoreError:
            return None
        if data is None:
            return None
        await self._require_active(caller)
        simulated = SIMULATED if quote.route.simulated else []
        await answer(
            sink, 200, [*JSON, *simulated, (b"x-ratchet-usd", b"0.00"), (b"x-ratchet-cached", b"true")], data
        )
        return Receipt(quote.request.dialect.read_reply(loads(data)), 0, cached=True)

    async def pass_through(self, dialect: Dialect, path: str, body: Json, caller: Caller, sink: Sink) -> None:
        """Forward a request that providers do not bill, such as one to count tokens."""
        route = self._route(dialect, dialect.limits(body).model, caller)
        await self._require_active(caller)
        body = body | {"model": route.model}
        try:
            with contextlib.closing(await route.send(path, body, dumps(body), caller.headers)) as response:
                refuse_redirect(route, response)
                data = self._forwarder.without_secrets(await read_all(response))
        except (NotSentError, BrokenError) as error:
            raise unreachable(route, error) from None
        own = [served_by(route.provider), *(SIMULATED if route.simulated else [])]
        await answer(sink, response.status, passed_on(response.headers) + own, data)

    async def _require_active(self, caller: Caller) -> None:
        """Admission checks a key's state; a call that costs nothing never gets that far."""
        if caller.key:
            await self.ledger.keys.require_active(caller.key)


def _is_worth_caching(reply: Reply | None) -> bool:
    return reply is not None and reply.answered and not reply.truncated and not reply.error
