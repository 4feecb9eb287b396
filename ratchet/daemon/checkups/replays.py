"""Where replays run: the runner and the sandbox."""

from ratchet.control.health import Result
from ratchet.daemon.services import Services
from ratchet.replay.runner.choose import check_runner as try_runner
from ratchet.replay.sandbox.choose import hidden_paths, sandbox_for
from ratchet.replay.sandbox.walls import breached_walls
from ratchet.replay.support import require_supported


async def check_runner(services: Services) -> Result:
    return "ok", await try_runner(services.config)


async def check_sandbox(services: Services) -> Result:
    config, settings = services.config, services.settings
    name = settings.ratchet_sandbox
    require_supported(settings)
    if name == "process":
        return (
            "ok",
            "process: no isolation, and none is needed, since the minimal harness runs no tool or script.",
        )
    if (settings.ratchet_job_runner, settings.ratchet_local_runner_mode) != ("local", "process"):
        return "warn", f"{name} runs where the workers do, so its walls were not tested. Run doctor there."
    sandbox = sandbox_for(
        config, config.file.harness.image if settings.ratchet_harness != "minimal" else None
    )
    if faults := await breached_walls(sandbox, hidden_paths(config)):
        return (
            "fail",
            f"{name}: {' '.join(faults)} Do not replay a skill that you do not trust until this is mended.",
        )
    return "ok", f"{name}: its walls held when tested from inside."
