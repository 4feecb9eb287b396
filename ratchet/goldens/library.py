"""Every golden of a project: those in the store, and those exported to files.

A file is what people review and edit, so it wins. The stored copy, which has the original personal data,
is used only while the file is just as it was exported.
"""

import asyncio
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from ratchet.config.loading import Config
from ratchet.goldens.masking import mask_golden
from ratchet.goldens.model import Golden, read_golden, write_golden
from ratchet.store.rows import insert_rows
from ratchet.traces.store import Traces, add_event
from ratchet.util.clock import now_ms
from ratchet.util.errors import NotFound, UserError
from ratchet.util.files import write_atomically
from ratchet.util.jsonio import dumps_text
from ratchet.util.text import read_text

MAX_FILE_BYTES = 128 * 2**20
_IDS_PER_EVENT = 100
_UPSERT = """ON CONFLICT (id) DO UPDATE
    SET revision = revision + 1, content = excluded.content, originals = excluded.originals"""


class Exported(NamedTuple):
    path: Path
    golden: Golden


def read_file(path: Path) -> Golden:
    return read_golden(read_text(path, max_bytes=MAX_FILE_BYTES), str(path))


def files_in(folder: Path) -> list[Path]:
    try:
        listed = sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    return [path for path in listed if path.suffix.lower() == ".json" and not path.name.startswith(".")]


class Library:
    """Lists, saves, exports and removes a project's goldens."""

    def __init__(self, config: Config, traces: Traces) -> None:
        self.folder = config.root / config.file.skills.goldens
        self.tool_classes = config.file.tools
        self._traces = traces

    def exported(self) -> dict[str, Exported]:
        found: dict[str, Exported] = {}
        for path in files_in(self.folder):
            golden = read_file(path)
            if golden.id in found:
                raise UserError(f"{found[golden.id].path} and {path} both hold {golden.id}. Remove one.")
            found[golden.id] = Exported(path, golden)
        return found

    async def goldens(self) -> list[Golden]:
        query = "SELECT content, originals FROM goldens ORDER BY at, rowid"
        rows = await self._traces.db.scan(lambda db: db.execute(query).fetchall())
        return await asyncio.to_thread(self._with_exported, rows)

    def _unsealed(self, rows: list[Any]) -> dict[str, Golden]:
        goldens = (self._traces.unseal(content, originals, Golden) for content, originals in rows)
        return {golden.id: golden for golden in goldens}

    def _with_exported(self, rows: list[Any]) -> list[Golden]:
        stored = self._unsealed(rows)
        files = {golden.id: _stored_if_unedited(golden, stored) for _, golden in self.exported().values()}
        return list((stored | files).values())

    async def choose(self, ids: Sequence[str]) -> list[Golden]:
        """The goldens with these ids, or all when none is given. An id may be cut short at either end."""
        goldens = {golden.id: golden for golden in await self.goldens()}
        chosen = {}
        for given in ids:
            near = [i for i in goldens if len(given) >= 4 and (i.startswith(given) or i.endswith(given))]
            found = [given] if given in goldens else near
            if len(found) != 1:
                problem = "More than one id starts or ends with" if found else "There is no golden"
                raise NotFound(f"{problem} {given!r}. See `ratchet goldens list` for the ids.")
            chosen[found[0]] = goldens[found[0]]
        return list((chosen if ids else goldens).values())

    async def save(
        self,
        goldens: Sequence[Golden],
        public: Collection[str],
        *,
        export: bool = False,
        allow_suspects: bool = False,
    ) -> dict[Path, dict[str, list[str]]]:
        """Stores them, and rewrites any file that they have. Gives what was hidden in each file.

        The values in the `public` texts stay as they are.
        """
        query = "SELECT content, originals FROM goldens WHERE id IN (SELECT value FROM json_each(?))"
        ids = dumps_text([golden.id for golden in goldens if golden.masked])
        copies = await self._traces.db.scan(lambda db: db.execute(query, (ids,)).fetchall())
        written, rows = await asyncio.to_thread(
            self._write_files, goldens, copies, public, export, allow_suspects
        )

        def store(db: sqlite3.Connection) -> None:
            insert_rows(db, "INSERT INTO goldens (id, at, content, originals)", rows, _UPSERT)
            _add_golden_event(db, [golden.id for golden in goldens], "saved")

        await self._traces.db.write(store)
        return written

    def _write_files(
        self,
        goldens: Sequence[Golden],
        copy_rows: list[Any],
        public: Collection[str],
        export: bool,
        allow_suspects: bool,
    ) -> tuple[dict[Path, dict[str, list[str]]], list[tuple[Any, ...]]]:
        exported, written, rows = self.exported(), {}, []
        copies, taken = self._unsealed(copy_rows), {path.name.lower() for path, _ in exported.values()}
        for golden in goldens:
            stored = replace(_stored_if_unedited(golden, copies), exported_as="")
            if export or golden.id in exported:
                path = exported[golden.id].path if golden.id in exported else self._new_path(golden.id, taken)
                masked = mask_golden(self._traces.vault, stored, public, allow_suspects=allow_suspects)
                data = write_golden(masked.golden)
                # One file that cannot be read stops every command that needs the goldens.
                reread = read_golden(data.decode(), f"The golden {golden.id} cannot be exported")
                _write_file(path, data)
                taken.add(path.name.lower())
                stored = replace(stored, exported_as=reread.digest)
                written[path] = masked.hidden
            rows.append((golden.id, now_ms(), *self._traces.seal(stored)))
        return written, rows

    async def remove(self, ids: Collection[str]) -> list[Path]:
        exported = await asyncio.to_thread(self.exported)
        paths = [found.path for golden_id, found in exported.items() if golden_id in ids]

        def delete(db: sqlite3.Connection) -> None:
            db.execute(
                "DELETE FROM goldens WHERE id IN (SELECT value FROM json_each(?))", (dumps_text(list(ids)),)
            )
            _add_golden_event(db, ids, "removed")

        for path in paths:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise UserError(f"Cannot remove {path}: {error.strerror}. Check its permissions.") from None
        await self._traces.db.write(delete)
        return paths

    def masked(self, golden: Golden, public: Collection[str], *, replaces: Golden | None = None) -> Golden:
        return mask_golden(self._traces.vault, golden, public, replaces=replaces).golden

    def _new_path(self, golden_id: str, taken: Collection[str]) -> Path:
        name = quote(golden_id, safe="")[:200]
        name = "%2E" + name[1:] if name.startswith(".") else name
        path, number = self.folder / f"{name}.json", 1
        # Ids that differ only in letter case are one name on some of the machines that check the files out.
        while path.name.lower() in taken:
            number += 1
            path = self.folder / f"{name}-{number}.json"
        return path


def _stored_if_unedited(golden: Golden, stored: dict[str, Golden]) -> Golden:
    counterpart = stored.get(golden.id)
    return counterpart if counterpart and counterpart.exported_as == golden.digest else golden


def _add_golden_event(db: sqlite3.Connection, ids: Collection[str], state: str) -> None:
    if ids:
        add_event(db, "golden", {"state": state, "count": len(ids), "ids": list(ids)[:_IDS_PER_EVENT]})


def _write_file(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Check [skills] goldens.") from None
