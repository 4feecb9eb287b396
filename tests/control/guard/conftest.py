import pytest

from ratchet.daemon.checking_job import run_job
from ratchet.gate.check import Silent
from tests.support.guarded import guarding


@pytest.fixture
async def guarded(project):
    async with guarding(project) as made:
        yield made


@pytest.fixture
def checks_in_process(monkeypatch):
    """The real check, without the second that it takes to start its process."""
    monkeypatch.setattr(
        "ratchet.daemon.guarding.checker", lambda services: lambda job, _: run_job(services, job, Silent())
    )
