"""A user's machine with the real Claude Code, Codex and opencode, and a model that follows their skill."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

from ratchet.sim.model.fallbacks import minimal_instance
from tests.support.project import RATCHET
from tests.support.upstream import KEY, custom_call, text, tool_call, transcript

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratchet-ci"
PROGRAMS = Path(os.environ.get("RATCHET_TEST_CACHE") or _CACHE) / "bin"
# Set where there is no network but loopback.
OFFLINE = "RATCHET_TEST_OFFLINE"

TASK = "Release version 1.2"
ERRAND = "Count the files in this folder."
SKILL = """\
---
name: release
description: Use when asked to release a version.
---

# Release

1. Run `git status --short` to see that the tree is clean.
2. Have a helper count the files.
3. Tell the user that the release is ready.
"""


def follows_the_skill(body):
    """Loads the skill, then does each step of the text that came back. It knows no step of its own."""
    said, tools = transcript(body), tools_of(body)
    if answer := as_judge(body, tools):
        return answer
    if not any(role == "user" and TASK in words for role, words in said):
        return text("There are three files.")
    steps = [load_skill(tools, "release")]
    for step in skill_steps(said, "# Release\n"):
        steps += [shell_call(tools, command) for command in re.findall(r"`(git [^`]+)`", step)]
        steps += _delegate(tools) if "helper" in step else []
    done = sum(role == "call" for role, _ in said)
    return steps[done] if done < len(steps) else text("The release is ready.")


def tools_of(body):
    return set(re.findall(r'"name": "(\w+)"', json.dumps([body.get("tools"), body.get("input", [])[:1]])))


def as_judge(body, tools):
    """The answer to a request with no shell. A judge finds nothing wrong, so no BLOCK rests on its word."""
    if tools & {"Bash", "bash", "exec", "exec_command"}:
        return None
    asked = body.get("response_format") or (body.get("output_config") or body.get("text") or {}).get("format")
    schema = asked and asked.get("json_schema", asked)["schema"]
    return text(json.dumps(minimal_instance(schema)) if schema else "A title")


def skill_steps(said, heading):
    # Codex's shell gives its output as JSON.
    shown = "\n".join(words for role, words in said if role in ("user", "tool")).replace("\\n", "\n")
    return re.findall(r"(?m)^\d\. (.*)", shown.rpartition(heading)[2]) if heading in shown else []


def load_skill(tools, name):
    if "Skill" in tools:
        return tool_call("Skill", skill=name)
    if "skill" in tools:
        return tool_call("skill", name=name)
    return shell_call(tools, f"cat .agents/skills/{name}/SKILL.md")


def shell_call(tools, command):
    if "exec" in tools:
        return custom_call("exec", f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}));")
    if "exec_command" in tools:
        return tool_call("exec_command", cmd=command)
    return tool_call("Bash" if "Bash" in tools else "bash", command=command, description="Run a command")


def _delegate(tools):
    if "spawn_agent" in tools:
        spawn = tool_call("spawn_agent", task_name="count", message=ERRAND, fork_turns="none")
        return [spawn, tool_call("wait_agent")]
    kinds = {"Agent": "general-purpose", "task": "general"}
    return [
        tool_call(name, description="Count", prompt=ERRAND, subagent_type=kinds[name])
        for name in tools & kinds.keys()
    ]


def with_prompt_caching(write_reply):
    """OpenAI caches unasked: a prefix that it has seen, from 1,024 tokens, in steps of 128."""
    seen = set()

    def write(body, said):
        prompt = json.dumps([body.get(name) for name in ("model", "tools", "instructions", "input")])
        steps = (prompt[end - 512 : end] for end in range(512, len(prompt) + 1, 512))
        prefixes = set(itertools.accumulate(map(hash, steps), lambda *pair: hash(pair)))
        cached = min(len(prefixes & seen), said.tokens_in // 128) * 128
        seen.update(prefixes)
        whole, events = write_reply(body, said)
        reported = f'"cached_tokens": {cached if cached >= 1024 else 0}'
        whole, *events = (
            each.replace('"cached_tokens": 0', reported) for each in (json.dumps(whole), *events)
        )
        return json.loads(whole), events

    return write


class Desk:
    """A project with one skill in both folders, a fresh home, and no variable but those in `env`."""

    def __init__(self, project, upstream):
        self.project, self.upstream, self.home = project, upstream, project.root.parent / "home"
        self.home.mkdir()
        self.env = {"HOME": str(self.home), "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        upstream.model = follows_the_skill
        for name in ("AGENTS.md", "CLAUDE.md"):
            project.write(name, "# House rules\n\nKeep every answer short, and write in plain words.\n")
        for folder in (".claude", ".agents"):
            project.write(f"{folder}/skills/release/SKILL.md", SKILL)

    def write_at_home(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def run(self, *command, status=0):
        assert OFFLINE in os.environ, "A real client may only run where there is no network."
        done = subprocess.run(
            command,
            cwd=self.project.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def ratchet(self, *arguments, status=0):
        return self.run(*RATCHET, *arguments, status=status)

    def init(self, key_variable, *options):
        """`ratchet init` with only that key set. The vendor's host is then swapped for the provider's."""
        self.env[key_variable] = KEY
        self.ratchet("init", *options)
        file = self.project.root / "ratchet.toml"
        file.write_text(
            re.sub(r"https://api\.\w+\.com", self.upstream.url.removesuffix("/v1"), file.read_text())
        )
        self.project.commit()
