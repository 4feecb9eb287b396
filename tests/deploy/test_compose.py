import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.runners import USES_IMAGE
from tests.support.runners_image import IMAGE

COMPOSE = Path(__file__).parents[2] / "deploy" / "compose.yaml"
TOKEN = "operator-token-0123456789abcdef"

# Run in a second container, so that the requests come from beyond loopback.
_CLIENT = """
import httpx, json, sys
host, key, token = sys.argv[1:]
call = {"model": "nano", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
def ask(method, url, secret=None, **more):
    return httpx.request(method, url, headers={"authorization": f"Bearer {secret}"} if secret else {}, **more)
print(json.dumps([
    *(ask("POST", f"http://{host}:8081/v1/chat/completions", s, json=call).status_code for s in (None, key)),
    *(ask("GET", f"http://{host}:8080/runs", s).is_success for s in (None, token)),
]))
"""

pytestmark = USES_IMAGE


@pytest.fixture
def compose(program, built_image, project):
    env = {"IMAGE": IMAGE, "PROJECT": str(project.root), "PROJECT_OWNER": "4321:4321"}
    command = [program("docker-compose"), "--file", COMPOSE, "--project-name", f"ratchet-test-{os.getpid()}"]

    def run(*arguments, status=0):
        done = subprocess.run([*command, *arguments], env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    yield run
    run("down", "--volumes", "--timeout=0")


def test_the_stack_turns_healthy_and_keeps_its_data(compose, project):
    assert "/project/ratchet.toml" in compose("run", "--rm", "ratchet", "serve", status=2).stderr

    project.write("ratchet.toml", "")
    host_ports = "RATCHET_DASHBOARD_PORT=9080\nRATCHET_PROXY_PORT=9081\n"
    project.write(
        ".env", f"RATCHET_OPERATOR_TOKEN={TOKEN}\nRATCHET_PUBLIC_URL=http://ratchet:8080\n{host_ports}"
    )
    key = json.loads(compose("run", "--rm", "ratchet", "keys", "create", "agent", "--json").stdout)["key"]
    compose("up", "--no-build", "--wait")
    client = ("run", "--rm", "--entrypoint=python", "ratchet", "-c", _CLIENT, "ratchet", key, TOKEN)
    assert json.loads(compose(*client).stdout) == [401, 200, False, True]

    compose("stop")
    assert json.loads(compose("ps", "--all", "--format=json").stdout)["ExitCode"] == 0
    compose("down")
    assert len(json.loads(compose("run", "--rm", "ratchet", "runs", "list", "--json").stdout)) == 1
