"""What code needs of a database to run on both SQLite and PostgreSQL.

Such code writes SQL that both accept, with SQLite's placeholders, and with 0 and 1 for booleans.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# After a column, tests it against a JSON list, so that one statement serves any number of values.
IN_LIST = "IN (SELECT value FROM json_each(?))"


class Sql(Protocol):
    """A connection inside a transaction."""

    @property
    def total_changes(self) -> int: ...

    def execute(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = (), /) -> Any: ...


class Store(Protocol):
    """A database that runs each piece of work in one transaction. Its methods raise StoreError."""

    # Why it cannot be written, if that is known when it opens.
    read_only: str | None

    async def write(self, work: Callable[[Sql], T]) -> T:
        """Only one write runs at a time, among all processes, and it is on disk when this returns."""

    async def write_inline(self, work: Callable[[Sql], T], *, may_block: bool = False) -> T:
        """As `write`, for brief work that may run on the event loop, and may be run again if it fails.

        With `may_block`, the loop may also wait for a quick disk.
        """

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Reads one snapshot, and never waits for a writer."""

    async def scan(self, work: Callable[[Sql], T]) -> T:
        """A long read, which never delays a short one."""

    async def close(self) -> None: ...
