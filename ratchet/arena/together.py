"""Runs calls side by side without ever abandoning one, since an abandoned call is charged in full."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first failure, but only once all have ended."""
    values = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        values.append(result)
    return values
