"""The configured sandbox. One that is unavailable is an error; a weaker one never takes its place."""

from pathlib import Path

from ratchet.config.errors import UserError
from ratchet.config.load import Config
from ratchet.replay.sandbox.base import Sandbox


def sandbox_for(config: Config, image: str | None = None) -> Sandbox:
    settings = config.settings
    if settings.ratchet_sandbox != "process":
        raise UserError(f"This version has no {settings.ratchet_sandbox} sandbox.")
    _refuse_process(config)
    from ratchet.replay.sandbox.process import ProcessSandbox

    return ProcessSandbox()


def hidden_paths(config: Config) -> list[Path]:
    return [config.settings.ratchet_data_dir, config.pii_key_file, config.root / ".env"]


def _refuse_process(config: Config) -> None:
    remedy = "Set RATCHET_SANDBOX to bwrap, docker or openshell."
    if config.settings.ratchet_public_mode:
        raise UserError(f"The process sandbox isolates nothing, so it is refused in public mode. {remedy}")
    if (harness := config.settings.ratchet_harness) != "minimal":
        raise UserError(
            f"The process sandbox isolates nothing, and the {harness} harness runs a real agent. {remedy}"
        )
