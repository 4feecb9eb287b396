"""Stopping without cutting off a model call, since only its end says what it cost."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from ratchet.config.purposes import Purpose
from ratchet.proxy.client import Completion, PipelineClient
from ratchet.replay.sandbox.child import despite_cancelling
from ratchet.wire.conversation import DialectName
from ratchet.wire.jsonio import Json

T = TypeVar("T")


class SettlingClient(PipelineClient):
    """A call that is cancelled runs to its end first."""

    async def complete(
        self, dialect: DialectName, body: Json, purpose: Purpose, *, fresh: bool = False
    ) -> Completion:
        return await despite_cancelling(super().complete(dialect, body, purpose, fresh=fresh))


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but an error or a cancellation goes on only once every one has ended."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
