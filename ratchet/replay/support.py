"""Which runners, sandboxes and harnesses this version has. A missing one never falls back to a weaker one."""

from ratchet.config.errors import UserError
from ratchet.config.settings import Settings

_AVAILABLE = {
    "ratchet_job_runner": "local",
    "ratchet_local_runner_mode": "process",
    "ratchet_sandbox": "process",
    "ratchet_harness": "minimal",
}


def require_supported(settings: Settings) -> None:
    for name, available in _AVAILABLE.items():
        if (chosen := getattr(settings, name)) != available:
            raise UserError(f"This version of Ratchet has no {name.upper()}={chosen}. Set it to {available}.")
    if settings.ratchet_public_mode:
        raise UserError("The process sandbox is refused in public mode. Unset RATCHET_PUBLIC_MODE.")
