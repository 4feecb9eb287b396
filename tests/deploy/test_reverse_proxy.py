import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.ports import free_port
from tests.support.project import wait_until

CADDYFILE = Path(__file__).parents[2] / "deploy" / "Caddyfile"

pytestmark = pytest.mark.sandbox


@pytest.fixture
def public_url(program, project, tmp_path):
    program("bwrap")
    url = f"http://127.0.0.1:{free_port()}"
    settings = {"RATCHET_PUBLIC_URL": url, "RATCHET_DASHBOARD_PORT": str(free_port())}
    project.serve(
        RATCHET_PUBLIC_MODE="true",
        RATCHET_ACTION_TOKEN_SECRET="a-long-secret-for-this-test",
        RATCHET_SANDBOX="bwrap",
        RATCHET_SIMULATE_ENABLED="true",
        **settings,
    )
    # Caddy would otherwise listen on every address, and open its admin port.
    local = tmp_path / "Caddyfile"
    local.write_text(f"{{\n\tadmin off\n\tdefault_bind 127.0.0.1\n}}\nimport {CADDYFILE}\n")
    env = settings | {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    with (tmp_path / "caddy.log").open("w") as log:
        caddy = subprocess.Popen([program("caddy"), "run", "--config", local], env=env, stderr=log)
    project.callback(lambda: (caddy.kill(), caddy.wait()))
    wait_until(lambda: "serving initial configuration" in (tmp_path / "caddy.log").read_text())
    return url


def test_a_visitor_gets_pages_and_live_events_and_cannot_pose_as_another(public_url):
    with httpx.Client(base_url=public_url, timeout=60) as visitor:
        assert [visitor.get(path).status_code for path in ("/", "/runs")] == [200, 403]
        token = {"X-Ratchet-Action-Token": visitor.get("/api/v1/meta").json()["action_token"]}
        with visitor.stream("GET", "/api/v1/events") as events:
            assert visitor.post("/api/v1/simulate/refund-desk", headers=token).status_code == 202
            assert "event: verdict" in events.iter_lines()
        statuses = [
            visitor.post("/api/v1/edits/x/replay", headers={"X-Forwarded-For": f"192.0.2.{n}"}).status_code
            for n in range(11)
        ]
        assert (statuses[0], statuses[-1]) == (403, 429)
