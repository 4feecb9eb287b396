"""What the views keep between requests. It lasts as long as the store that it was read from."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ratchet.store.database import Database
from ratchet.traces.store import Traces

T = TypeVar("T")

_KEPT: WeakKeyDictionary[Database, dict[object, Any]] = WeakKeyDictionary()


def kept(traces: Traces, kind: Callable[[], T]) -> T:
    """The store's one instance of `kind`, which must not hold on to the store."""
    instances = _KEPT.setdefault(traces.db, {})
    if kind not in instances:
        instances[kind] = kind()
    instance: T = instances[kind]
    return instance
