"""What every command does first. Imports stay inside functions, so that `--help` is instant."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from ratchet.cli.output import note
from ratchet.config.errors import UserError

if TYPE_CHECKING:
    from ratchet.config.load import Config
    from ratchet.daemon.services import Services

T = TypeVar("T")


def configured() -> Config:
    from ratchet.config.load import load_config
    from ratchet.config.logs import configure_logs

    config = load_config()
    configure_logs(config.settings.ratchet_log_level, config.secret_values)
    for warning in config.misspelt_variables():
        note(f"Warning: {warning}")
    return config


def with_services(work: Callable[[Services], Awaitable[T]], config: Config | None = None) -> T:
    import uvloop

    from ratchet.daemon.services import Services
    from ratchet.store.database import StoreError
    from ratchet.wire.errors import ApiError

    async def run(config: Config) -> T:
        services = Services(config)
        try:
            return await work(services)
        except ApiError as error:
            raise UserError(error.message) from None
        except StoreError as error:
            raise UserError(
                f"Cannot use {error}. Free disk space, or stop what has the file locked."
            ) from None
        finally:
            await services.aclose()

    return uvloop.run(run(config or configured()))
