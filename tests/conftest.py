import os

import pytest

from ratchet.providers.known import KEY_VARIABLES
from tests.support.project import Project
from tests.support.upstream import Upstream

_OURS = ("RATCHET_", "NEBIUS_", "TAVILY_", "OPENAI_", "ANTHROPIC_", "AZURE_", "OLLAMA_", "GOOGLE_")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test may see a developer's keys or settings, or reach a cloud's metadata service."""
    for name in list(os.environ):
        ours = name.upper().startswith(_OURS) and not name.startswith("RATCHET_TEST_")
        if ours or name in KEY_VARIABLES or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as made:
        yield made
