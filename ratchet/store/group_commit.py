"""Gathers whatever arrives during one commit into the next, so that many writes share one sync."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class GroupCommit(Generic[T]):
    """`commit` runs in a task of its own, where no caller's cancellation can reach it. It must not raise."""

    def __init__(self, commit: Callable[[list[T]], Awaitable[None]], *, linger_s: float = 0) -> None:
        self._commit = commit
        self._linger_s = linger_s
        self._items: list[T] = []
        self._due = False
        self._task: asyncio.Task[None] | None = None

    def add(self, item: T) -> None:
        self._items.append(item)
        self.nudge()

    def nudge(self) -> None:
        """Asks for a commit even if nothing new has arrived."""
        self._due = True
        if self._task is None:
            self._task = asyncio.get_running_loop().create_task(self._pump())

    async def _pump(self) -> None:
        try:
            while self._due:
                if self._linger_s:
                    await asyncio.sleep(self._linger_s)
                items, self._items, self._due = self._items, [], False
                await self._commit(items)
        finally:
            self._task = None

    async def idle(self) -> None:
        while self._task:
            await asyncio.shield(self._task)
