import pytest

from tests.support.guarded import guarding


@pytest.fixture
async def guarded(project):
    async with guarding(project) as made:
        yield made
