"""A consistent copy of the data folder, taken while the proxy runs."""

import shutil
from pathlib import Path

from ratchet.config.errors import UserError
from ratchet.daemon.services import Services
from ratchet.daemon.upkeep import traces_file
from ratchet.store.schema import LEDGER_FILE, TRACES_FILE


async def backup(services: Services, target: Path, *, with_key: bool) -> list[Path]:
    """`target` is laid out like var/, and appears only once it is whole."""
    data, key_file = services.settings.ratchet_data_dir, services.config.pii_key_file
    if not (data / LEDGER_FILE).exists() and not (data / TRACES_FILE).exists():
        raise UserError(f"There is nothing to back up in {data}. Run this in the project's folder.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} already exists, and a backup never overwrites. Name a new folder.")
    draft = target.with_name(f"{target.name}.partial")
    try:
        draft.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise UserError(f"Cannot create {draft}: {error.strerror}. Name another folder.") from None
    try:
        (draft / "data").mkdir()
        await (await services.ledger()).db.backup(draft / "data" / LEDGER_FILE)
        async with traces_file(services) as traces:
            await traces.backup(draft / "data" / TRACES_FILE)
        if with_key and key_file.exists():
            shutil.copy2(key_file, draft / "pii.key")
        draft.rename(target)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}. Name another folder.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return sorted(path for path in target.rglob("*") if path.is_file())
