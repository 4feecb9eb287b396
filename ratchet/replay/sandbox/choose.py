"""The configured sandbox. One that is unavailable is an error; a weaker one never takes its place."""

from pathlib import Path

from ratchet.config.errors import UserError
from ratchet.config.load import Config
from ratchet.replay.sandbox.base import Sandbox


def sandbox_for(config: Config, image: str | None = None) -> Sandbox:
    settings = config.settings
    image = image or settings.ratchet_worker_image
    if settings.ratchet_sandbox == "bwrap":
        from ratchet.replay.sandbox.bwrap import BwrapSandbox

        return BwrapSandbox(hidden_paths(config))
    if settings.ratchet_sandbox == "docker":
        from ratchet.replay.sandbox.docker import DockerSandbox

        return DockerSandbox(image, hidden_paths(config))
    if settings.ratchet_sandbox == "openshell":
        from ratchet.replay.sandbox.openshell import OpenShellSandbox

        return OpenShellSandbox(image, config.variable("RATCHET_OPENSHELL_BIND") or "127.0.0.1")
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
