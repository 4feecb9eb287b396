"""`ratchet runs`."""

from __future__ import annotations

import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ratchet.cli.output import SIMULATED, AsJson, local_time, print_json, say, table
from ratchet.cli.running import with_services
from ratchet.config.money import dollars, usd_text
from ratchet.config.text import count_of, iso_time, shortened

if TYPE_CHECKING:
    from ratchet.daemon.services import Services
    from ratchet.gate.bless import SkillFinder
    from ratchet.traces.runs import Run
    from ratchet.wire.conversation import Message

app = typer.Typer(name="runs", no_args_is_help=True, help="Recorded runs: the calls of one task each.")

RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, or enough of its start or end.")]
_RUNS_SHOWN = 30
_CHARS_SHOWN = 1500


def _run_json(run: Run, finder: SkillFinder) -> dict[str, Any]:
    from ratchet.traces.runs import task_of

    summary, setup = run.summary, run.conversation.setup
    return {
        "id": summary.id,
        "task": shortened(task_of(run.conversation), 500),
        "calls": summary.calls,
        "usd": usd_text(summary.cost),
        "skills": sorted(finder.slots(run.conversation).used_skills),
        "model": setup.model,
        "dialect": setup.dialect,
        "started_at": iso_time(summary.started_at),
        "simulated": summary.simulated,
        "blessed": summary.blessed,
        "command": summary.command,
    }


@app.command("list")
def list_(
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, help=f"Default: {_RUNS_SHOWN}, or all with --json.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ratchet.gate.bless import SkillFinder
    from ratchet.traces.runs import list_runs, load_run

    async def work(services: Services) -> None:
        traces, finder = await services.traces(), SkillFinder.lenient(services.config)
        summaries = await list_runs(traces, limit=limit or (None if as_json else _RUNS_SHOWN))
        runs = [_run_json(await load_run(traces, summary.id), finder) for summary in summaries]
        if as_json:
            return print_json(runs)
        if not runs:
            return say("No runs yet. Record one with: ratchet record -- <the command that runs your agent>")
        rows = [
            [
                s.id,
                local_time(s.started_at),
                s.calls,
                dollars(s.cost),
                ", ".join(run["skills"]) or "-",
                _title(run),
            ]
            for s, run in zip(summaries, runs, strict=True)
        ]
        table(["Run", "Started", "Calls", "Cost", "Skills", "Task"], rows)
        for command, count in Counter(s.command for s in summaries if s.command).items():
            if count > 1:
                group = await list_runs(traces, command=command)
                total = dollars(sum(summary.cost for summary in group))
                say(f"{command}: {len(group)} runs of one record, {group[-1].id} to {group[0].id}, {total}")
        if not limit and len(runs) == _RUNS_SHOWN:
            say(f"These are the newest {_RUNS_SHOWN}; --limit shows more.")
        return None

    with_services(work)


def _title(run: dict[str, Any]) -> str:
    marks = ["[golden]"] * run["blessed"] + [SIMULATED] * run["simulated"]
    return " ".join([*marks, shortened(run["task"], 60)])


@app.command()
def show(
    run_id: RunId,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long messages short.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one run, through its final reply."""
    from ratchet.compare.turns import user_turns
    from ratchet.gate.bless import SkillFinder
    from ratchet.traces.runs import load_run
    from ratchet.wire.chat.history import portable_message

    async def work(services: Services) -> tuple[Run, dict[str, Any]]:
        run = await load_run(await services.traces(), run_id)
        return run, _run_json(run, SkillFinder.lenient(services.config))

    run, fields = with_services(work)
    messages = run.conversation.messages
    if as_json:
        calls = [
            {"at": iso_time(c.at), "model": c.model, "status": c.status, "usd": usd_text(c.cost)}
            | {"input_tokens": c.input_tokens, "output_tokens": c.output_tokens}
            for c in run.calls
        ]
        shown = [portable_message(message) for message in messages]
        return print_json(fields | {"partial": run.partial, "call_log": calls, "messages": shown})
    facts = [fields["model"], count_of(fields["calls"], "call"), dollars(run.summary.cost), *fields["skills"]]
    say(f"{run.summary.id}: {', '.join(facts)}{f' {SIMULATED}' if run.summary.simulated else ''}", bold=True)
    if run.partial:
        say("Part of its history was held by the provider or has been purged, and is not shown.")
    turn_at = {turn.start - 1: number for number, turn in enumerate(user_turns(messages), 1)}
    for at, message in enumerate(messages):
        say(f"\n{message.role}{f' (turn {turn_at[at]})' if at in turn_at else ''}", bold=True)
        say(textwrap.indent(_message_text(message, full), "  "))
    if failed := [str(call.status) for call in run.calls if call.status >= 300]:
        say(f"\n{count_of(len(failed), 'call')} failed, with status {', '.join(sorted(set(failed)))}.")
    return None


def _message_text(message: Message, full: bool) -> str:
    lines = [message.text] * bool(message.text) + [f"-> {c.name}({c.arguments})" for c in message.tool_calls]
    text = "\n".join(lines + ["[media]" for part in message.parts if part.kind == "media"])
    more = len(text) - _CHARS_SHOWN
    return (
        text if full or more <= 0 else f"{text[:_CHARS_SHOWN]}\n[{more:,} more characters; --full shows them]"
    )


@app.command()
def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="The run that sets the expectation.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The run to compare with it.")],
    as_json: AsJson = False,
) -> None:
    """Show the findings between two runs. No model is asked."""
    from ratchet.compare.runs import compare_runs
    from ratchet.compare.tool_classes import ToolClasses
    from ratchet.gate.report.as_json import finding_json
    from ratchet.traces.runs import load_run

    async def work(services: Services) -> None:
        traces = await services.traces()
        a, b = await load_run(traces, first), await load_run(traces, second)
        classes = ToolClasses(
            services.config.file.tools, a.conversation.setup.tools + b.conversation.setup.tools
        )
        findings = compare_runs(a.conversation.messages, b.conversation.messages, classes)
        simulated = a.summary.simulated or b.summary.simulated
        if as_json:
            listed = [finding_json(finding) for finding in findings]
            return print_json(
                {"a": a.summary.id, "b": b.summary.id, "simulated": simulated, "findings": listed}
            )
        mark = f" {SIMULATED}" if simulated else ""
        say(f"{count_of(len(findings), 'finding')} from {a.summary.id} to {b.summary.id}{mark}", bold=True)
        for finding in findings:
            say(f"  {finding.severity}  {finding.summary}")
        return None

    with_services(work)


@app.command("import")
def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="JSON lines of {id?, model?, messages, tools?}.")
    ],
    as_json: AsJson = False,
) -> None:
    """Take in runs that were logged elsewhere, keeping their ids."""
    from ratchet.traces.run_import import Imported, import_runs, read_runs

    runs = read_runs(file)

    async def work(services: Services) -> Imported:
        return await import_runs(await services.traces(), runs)

    added, skipped = with_services(work)
    if as_json:
        return print_json({"imported": len(added), "ids": added, "skipped": skipped})
    left = f" Left {count_of(len(skipped), 'run')} alone, as already here." if skipped else ""
    return say(f"Imported {count_of(len(added), 'run')}.{left} Next: ratchet runs list")
