"""Proxy keys. Only a key's hash is stored; with 256 random bits it needs no slow hash."""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple, replace

from ratchet.ledger.caps import Caps, key_scope
from ratchet.ledger.models import Key
from ratchet.ledger.refusal import key_error
from ratchet.ledger.windows import windows_at
from ratchet.store.rows import insert_rows, select_rows
from ratchet.store.sql import IN_LIST, Sql, Store
from ratchet.util.errors import ApiError, NotFound, UserError, did_you_mean
from ratchet.util.jsonio import dumps_text
from ratchet.util.money import dollars
from ratchet.util.text import to_bytes

PREFIX = "ratchet-key-"
KeyState = Literal["active", "paused", "revoked"]
MAX_RPM = 10**9
MAX_MODELS = 100

# The fields of a `Key` that can be changed, and what people call them.
LIMITS = {
    "daily_cap": "daily cap",
    "weekly_cap": "weekly cap",
    "monthly_cap": "monthly cap",
    "user_daily_cap": "daily cap for each user",
    "user_monthly_cap": "monthly cap for each user",
    "run_cap": "cap for each run",
    "rpm": "requests a minute",
    "models": "models",
}

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
# Printable ASCII but for the comma.
_MODEL = re.compile(r"[!-+\--~]{1,256}")
_COLUMNS = f"{', '.join(Key.__struct_fields__)}, state, created_at"
_MODELS_AT = Key.__struct_fields__.index("models")


class KeyRecord(NamedTuple):
    key: Key
    state: KeyState
    created_at: int

    def refusal(self, presented: Key) -> ApiError | None:
        """Says why the holder of a secret that was once this key's may not use it now."""
        if presented.digest and presented.digest != self.key.digest:
            return key_error(presented.name, "rotated")
        return None if self.state == "active" else key_error(presented.name, self.state)


def limit_text(key: Key, field: str) -> str:
    """Shows one of the `LIMITS` to a person."""
    if field == "models":
        return ",".join(key.models) or "any"
    value = getattr(key, field)
    return "none" if value is None else f"{value:,}" if field == "rpm" else dollars(value)


def _digest(secret: str) -> str:
    return hashlib.sha256(to_bytes(secret)).hexdigest()


def _new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def _records(db: Sql, where: str, *values: str) -> list[KeyRecord]:
    rows = select_rows(db, _COLUMNS, f"keys WHERE {where}", *values)
    for row in rows:
        row[_MODELS_AT] = tuple(row[_MODELS_AT].split())
    return [KeyRecord(Key(*row[:-2]), *row[-2:]) for row in rows]


def _stored(key: Key) -> list[Any]:
    return [" ".join(value) if isinstance(value, tuple) else value for value in astuple(key)]


def key_records(db: Sql) -> list[KeyRecord]:
    return sorted(_records(db, "TRUE"), key=lambda record: (record.created_at, record.key.name))


def keys_named(db: Sql, names: Collection[str]) -> dict[str, KeyRecord]:
    return {record.key.name: record for record in _records(db, f"name {IN_LIST}", dumps_text(list(names)))}


def key_named(db: Sql, name: str) -> KeyRecord:
    if _NAME.fullmatch(name) and (found := keys_named(db, [name])):
        return found[name]
    hint = did_you_mean(name, [record.key.name for record in key_records(db)])
    raise NotFound(f"There is no key {name!r}.{hint or ' See `ratchet keys list`.'}")


def _unrevoked(db: Sql, name: str) -> KeyRecord:
    if (record := key_named(db, name)).state == "revoked":
        raise UserError(f"The key {name} was revoked for good. Make another with `ratchet keys create`.")
    return record


def _require_valid(key: Key) -> None:
    if not _NAME.fullmatch(key.name):
        raise UserError(f"{key.name!r} cannot name a key. Use 1 to 64 letters, digits and . _ @ -")
    if key.rpm is not None and not 1 <= key.rpm <= MAX_RPM:
        raise UserError(f"Requests a minute must be from 1 to {MAX_RPM:,}. To allow none, pause the key.")
    if len(key.models) > MAX_MODELS:
        raise UserError(f"A key can list {MAX_MODELS} models at most. Use * to cover several, as in gpt-5*.")
    for model in key.models:
        if not _MODEL.fullmatch(model):
            raise UserError(f"{model[:80]!r} cannot name a model. Write it as clients do, with no spaces.")


class Keys:
    """Creates, finds and changes proxy keys, as `ledger.keys`. Bad input raises UserError."""

    def __init__(self, db: Store, caps: Caps) -> None:
        self._db, self._caps = db, caps
        self._known: dict[str, Key] = {}

    async def create(self, key: Key, now: float) -> str:
        """Stores a new key, and returns its secret, which is never seen again."""
        _require_valid(key)
        secret = _new_secret()
        row = _stored(replace(key, digest=_digest(secret), salt=secrets.token_hex(32)))

        def insert(db: Sql) -> None:
            if keys_named(db, [key.name]):
                raise UserError(f"The name {key.name} is taken, and spend is kept by name. Choose another.")
            insert_rows(db, f"INSERT INTO keys ({_COLUMNS})", [(*row, "active", int(now * 1000))])

        await self._db.write(insert)
        return secret

    async def update(self, name: str, limits: Mapping[str, Any], now: float) -> str:
        """Sets some of a key's `LIMITS`, from its next call on. Returns what changed, as the log has it."""

        def change(db: Sql) -> str:
            old = _unrevoked(db, name).key
            new = replace(old, **limits)
            _require_valid(new)
            changed = [field for field in LIMITS if getattr(old, field) != getattr(new, field)]
            told = "; ".join(
                f"{LIMITS[f]} from {limit_text(old, f)} to {limit_text(new, f)}" for f in changed
            )
            if changed:
                self._replace(db, new, told, now)
            return told

        return await self._db.write(change)

    async def rotate(self, name: str, now: float) -> str:
        """Gives a key a new secret, and returns it. The old one is refused from the next call on."""
        secret = _new_secret()

        def change(db: Sql) -> None:
            self._replace(
                db, replace(_unrevoked(db, name).key, digest=_digest(secret)), "secret replaced", now
            )

        await self._db.write(change)
        return secret

    def _replace(self, db: Sql, key: Key, told: str, now: float) -> None:
        fields = ", ".join(f"{field} = ?" for field in Key.__struct_fields__)
        db.execute(f"UPDATE keys SET {fields} WHERE name = ?", (*_stored(key), key.name))
        line = (
            int(now * 1000),
            str(windows_at(db, self._caps, now).today),
            "key",
            key_scope(key.name),
            0,
            told,
        )
        insert_rows(db, "INSERT INTO adjustments (at, day, kind, scope, amount, reason)", [line])

    async def set_state(self, name: str, state: KeyState) -> None:
        def change(db: Sql) -> None:
            (key_named if state == "revoked" else _unrevoked)(db, name)
            db.execute("UPDATE keys SET state = ? WHERE name = ?", (state, name))

        await self._db.write(change)

    async def find(self, secret: str) -> Key | None:
        """Returns the key that had this secret when it was first seen. Admission looks at it afresh."""
        digest = _digest(secret)
        if digest not in self._known:
            for record in await self._db.read(lambda db: _records(db, "digest = ?", digest)):
                self._known[digest] = record.key
        return self._known.get(digest)

    async def require_active(self, key: Key) -> Key:
        """Returns the key as it is now, for a free request that never reaches admission. Raises ApiError."""
        record = await self.named(key.name)
        if refusal := record.refusal(key):
            raise refusal
        return record.key

    async def named(self, name: str) -> KeyRecord:
        return await self._db.read(lambda db: key_named(db, name))

    async def records(self) -> list[KeyRecord]:
        return await self._db.read(key_records)
