"""A worker's own proxy: the same pipeline as the main one, on a scratch ledger capped at the allowance."""

import asyncio
import contextlib
from collections.abc import Collection

from ratchet.ledger.entries import Envelope
from ratchet.ledger.ledger import Ledger
from ratchet.ledger.refusal import CAP_CODES
from ratchet.providers.upstream import Routes
from ratchet.proxy.client import PipelineClient
from ratchet.proxy.pipeline import Pipeline
from ratchet.replay.batch import STOPPED, Batch, Failure, Spent
from ratchet.wire.conversation import Conversation, Message
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.errors import ApiError

_RETRY_AFTER_S = (0.5, 2.0, 8.0)
# An upstream that is down must be reported within seconds.
_RECONNECT_AFTER_S = (0.3,)


class ReplayError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Sidecar:
    def __init__(
        self, batch: Batch, routes: Routes, ledger: Ledger, secrets: Collection[str], stopping: asyncio.Event
    ) -> None:
        self._batch = batch
        self.secrets = secrets
        self.stopping = stopping
        self.pipeline = Pipeline(routes, ledger, secrets=secrets)
        self.envelope = Envelope(batch.id, batch.allowance, "this batch's allowance")

    def meter(self) -> "Meter":
        return Meter(PipelineClient(self.pipeline, envelope=self.envelope), self.stopping)

    def spent(self) -> Spent:
        amount = estimated = tokens_in = tokens_out = 0
        for (_, _, basis, _), (_, cost, read, written) in self.pipeline.tally.calls.items():
            amount += cost
            estimated += 0 if basis == "usage" else cost
            tokens_in, tokens_out = tokens_in + read, tokens_out + written
        return Spent(self._batch.id, amount, estimated, tokens_in, tokens_out)


class Meter:
    """Makes one replay's calls, and adds up what they cost."""

    def __init__(self, client: PipelineClient, stopping: asyncio.Event) -> None:
        self._client = client
        self._stopping = stopping
        self.cost = 0

    async def ask(self, conversation: Conversation) -> Message:
        """Raises ReplayError."""
        name = conversation.setup.dialect
        body = DIALECTS[name].write_request(conversation)
        attempt = 0
        while not self._stopping.is_set():
            try:
                completion = await self._client.complete(name, body, "agent")
            except ApiError as error:
                pauses = _RECONNECT_AFTER_S if error.code == "upstream_unreachable" else _RETRY_AFTER_S
                if error.code in CAP_CODES or not error.retry or attempt >= len(pauses):
                    raise ReplayError(failure_of(error)) from None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pauses[attempt]):
                        await self._stopping.wait()
                attempt += 1
            else:
                self.cost += completion.cost
                return completion.reply.message or Message("assistant")
        raise ReplayError(STOPPED)


def failure_of(error: ApiError) -> Failure:
    if error.code in CAP_CODES:
        return Failure("allowance", "The replay needed more than its batch's allowance.")
    # A bad key or a provider in trouble fails every replay; a rejected request fails only this golden.
    return Failure("upstream" if error.retry or error.status in (401, 402, 403) else "model", error.message)
