"""One stretch of a long list."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: list[T]
    # Opaque. None on the last page.
    next_cursor: str | None = None
