"""Has concurrent calls take each step together, which is known as cohort scheduling.

A call runs more code than the CPU's caches hold. One step's code fits, so a busy proxy serves more calls when
it runs that step for all of them before it goes on to the next.
"""

import types
from collections.abc import Generator

# A call with more than this in hand goes straight on, while that is still in the cache.
_MOST_BYTES = 2**13


class Cohort:
    """The calls that are being served. A call is one of them while it is inside the `with` block."""

    def __init__(self) -> None:
        self._calls = 0

    def __enter__(self) -> None:
        self._calls += 1

    def __exit__(self, *_: object) -> None:
        self._calls -= 1

    def has_one_call(self) -> bool:
        return self._calls == 1

    @types.coroutine
    def end_step(self, bytes_in_hand: int = 0) -> Generator[None]:
        """Lets the calls that are ready run first, as `asyncio.sleep(0)` does. It never waits for one."""
        if self._calls > 1 and bytes_in_hand <= _MOST_BYTES:
            yield
