"""Fast JSON that still accepts what real clients and servers send."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | str) -> Any:
    """Raises ValueError for anything that is not JSON."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            # Half an emoji, -Infinity and a byte-order mark are all seen in the wild.
            return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dumps(value: Any) -> bytes:
    """Compact UTF-8. Takes plain values and msgspec structs."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_struct_fields)
        return text.encode("utf-8", "backslashreplace")


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def canonical(value: Any) -> bytes:
    """The same bytes whatever the order of an object's keys."""
    try:
        return msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:
        return json.dumps(value, sort_keys=True, separators=(",", ":"), default=_struct_fields).encode()


def _struct_fields(value: msgspec.Struct) -> Json:
    return msgspec.structs.asdict(value)


def is_deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def as_object(value: Any) -> Json:
    """The value if it is an object, else an empty one: for reading fields that a peer may have mangled."""
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def without(source: Json, names: frozenset[str]) -> Json:
    return {key: value for key, value in source.items() if key not in names and value is not None}
