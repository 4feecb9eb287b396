"""Which run a call belongs to."""

import random
import uuid

import pytest

from ratchet.traces.ids import Chain, private_id
from ratchet.traces.recording.recorder import Ending
from ratchet.wire.chat.request import read_turns
from ratchet.wire.dialect import Reply
from ratchet.wire.registry import DIALECTS
from ratchet.wire.request import Request
from tests.support.recording import Tape, calling, chat, open_tape, result
from tests.support.stages import sent_for
from tests.support.upstream import text
from tests.support.vendors.proxy import texts, user

A, B = text("a"), text("b")
maybe_restarting = pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])


@pytest.fixture
async def tape(tmp_path):
    async with open_tape(tmp_path) as made:
        yield made


async def only_run(tape):
    (run,) = (await tape.runs()).values()
    return run


def test_hashes_stay_as_they_are_in_users_stores():
    call = {"id": "c1", "function": {"name": "f", "arguments": '{"b": 1, "a": "é"}'}}
    reply = {"role": "assistant", "content": "<think>x</think> a b", "tool_calls": [call]}
    chains, replies_hash = Chain(b"key").extend(-7, 5, read_turns([user(" half \ud83d "), reply]))
    assert (chains, replies_hash) == ([-7, -8030571417523127543, 4097521976988034888], -5343026700032356940)


async def test_an_answered_opening_asked_again_is_another_run(tape):
    assert await tape.call(chat("q"), A) != await tape.call(chat("q"), A)


async def test_a_failed_or_refused_opening_asked_again_is_a_retry(tape):
    tape.recorder.withdraw(await tape.begin(chat("q")))
    await tape.call(chat("q"), None)
    await tape.call(chat("q"), A)
    run = await only_run(tape)
    assert ([call.status for call in run.calls], texts(run)) == ([500, 200], ["Be brief.", "q", "a"])


async def test_an_opening_that_only_begins_like_one_in_flight_is_another_run(tape):
    first, second = await tape.begin(chat("context")), await tape.begin([*chat("context"), user("q")])
    assert first.run_id != second.run_id


@maybe_restarting
@pytest.mark.parametrize("first_answer", [None, text("lost")])
async def test_a_later_request_asked_again_is_a_retry(tape, restart, first_answer):
    await tape.call(chat("q"), A)
    await tape.call(chat("q", "a", "r"), first_answer)
    tape = await tape.restarted() if restart else tape
    await tape.call(chat("q", "a", "r"), B)
    run = await only_run(tape)
    assert (run.summary.calls, run.summary.cost, texts(run)[1:]) == (3, 3, ["q", "a", "r", "b"])


async def test_the_client_may_go_on_from_either_answer_to_a_retry(tape):
    await tape.call(chat("q"), A)
    for answer in ("b", "other"):
        await tape.call(chat("q", "a", "r"), text(answer))
    await tape.call(chat("q", "a", "r", "b", "s"), A)
    assert texts(await only_run(tape))[1:] == ["q", "a", "r", "b", "s", "a"]


async def test_an_abandoned_attempt_that_ends_late_does_not_displace_its_retry(tape):
    slow = await tape.begin(chat("q"))
    tape.recorder.withdraw(slow)
    await tape.call(chat("q"), A)
    tape.end(slow, text("never read"), delivered=False)
    assert texts(await only_run(tape))[-1] == "a"
    assert await tape.call(chat("q"), A) != slow.run_id


@pytest.mark.parametrize("quoted", [["Once up"], []], ids=["half a reply", "no reply"])
async def test_a_run_goes_on_after_a_cancelled_stream(tape, quoted):
    await tape.call(chat("q"), A)
    cancelled = await tape.begin(chat("q", "a", "r"))
    tape.recorder.withdraw(cancelled)
    await tape.call([*chat("q", "a", "r", *quoted), user("stop")], B)
    tape.end(cancelled, text("Once upon a time"), delivered=False)
    assert texts(await only_run(tape))[1:] == ["q", "a", "r", *quoted, "stop", "b"]


@maybe_restarting
async def test_twins_stay_apart(tape, restart):
    for turns, answer in ((chat("q"), A), (chat("q", "a", "r"), B), (chat("q", "a", "r", "b", "s"), A)):
        for placement in [await tape.begin(turns) for _ in range(3)]:
            tape.end(placement, answer)
        tape = await tape.restarted() if restart else tape
    assert [(run.summary.calls, len(texts(run))) for run in (await tape.runs()).values()] == [(3, 7)] * 3


async def test_tool_call_ids_tell_twins_apart(tape):
    ids = {call_id: await tape.call(chat("q"), calling("f", call_id)) for call_id in "xyz"}
    for call_id in "yxz":
        assert await tape.call([*chat("q"), calling("f", call_id), result("ok", call_id)], A) == ids[call_id]


async def test_after_a_restart_an_old_run_does_not_take_over_its_young_twin(tape):
    old = await tape.call(chat("q"), A)
    await tape.call(chat("q", "a", "r"), B)
    tape = await tape.restarted()
    young = await tape.call(chat("q"), A)
    assert await tape.call(chat("q", "a", "r", "b", "s"), A) == old
    assert await tape.call(chat("q", "a", "other"), B) == young


async def test_a_fork_is_a_run_of_its_own_even_while_the_first_branch_is_in_flight(tape):
    await tape.call(chat("q"), A)
    await tape.recorder.flush()
    for placement in [await tape.begin(chat("q", "a", branch)) for branch in ("left", "right")]:
        tape.end(placement, B)
    assert sorted(texts(run)[3] for run in (await tape.runs()).values()) == ["left", "right"]


@maybe_restarting
@pytest.mark.parametrize(
    "echo",
    [
        calling("f", arguments='{"a":2,"b":1}', content="Looking."),
        calling(
            "f", content=[{"type": "text", "text": "Looking.", "cache_control": {}}], reasoning_content=""
        ),
        calling("f", "renamed", content=" Looking.\n"),
    ],
    ids=["arguments respelt", "blocks and markers", "new ids"],
)
async def test_history_may_be_rewritten_as_clients_do(tape, echo, restart):
    await tape.call(chat("q"), text("a"))
    await tape.call(
        chat("q", "a", "r"), calling("f", content="<think>Hmm.</think>\nLooking. ", reasoning_content="Hmm.")
    )
    tape = await tape.restarted() if restart else tape
    history, call_id = chat("q", "a", "r"), echo["tool_calls"][0]["id"]
    history[2]["reasoning_content"] = ""
    await tape.call([*history, echo, result("ok", call_id)], B)
    run = await only_run(tape)
    *_, called, answered, last = run.conversation.messages
    assert (len(texts(run)), called.tool_calls[0].id, answered.tool_call_id, last.text) == (
        7,
        call_id,
        call_id,
        "b",
    )


async def test_a_compacted_history_is_another_whole_run(tape):
    await tape.call(chat("q"), A)
    run_id = await tape.call(chat("summary", "a", "r"), B)
    runs = await tape.runs()
    assert (len(runs), texts(runs[run_id])[1:]) == (2, ["summary", "a", "r", "b"])


def tools(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


async def test_a_hand_off_stays_in_its_run_and_each_request_can_be_rebuilt(tape):
    first = chat("q", system="Triage.")
    second = [
        *chat(system="Refunds."),
        {"role": "developer", "content": "More."},
        user("q"),
        calling("go"),
        result("ok"),
    ]
    third = [*second, calling("pay", "c2"), result("paid", "c2")]
    await tape.call(first, calling("go"), tools=tools("go"))
    await tape.call(second, None, tools=tools("pay"))
    await tape.call(second, calling("pay", "c2"), tools=tools("pay"))
    tape = await tape.restarted()
    await tape.call(third, A, tools=tools("pay"))
    run = await only_run(tape)
    assert texts(run) == ["Triage.", "q", "", "ok", "", "paid", "a"]
    assert [tool.name for tool in run.conversation.setup.tools] == ["go", "pay"]
    for index, request, tool in ((2, first, "go"), (4, second, "pay"), (6, third, "pay")):
        sent = sent_for(run, index)
        assert (list(sent.messages), [each.name for each in sent.setup.tools]) == (
            read_turns(request),
            [tool],
        )


async def test_a_guardrail_that_reads_the_history_does_not_take_the_run(tape):
    run_id = await tape.call(chat("q"), A)
    assert await tape.call(chat("q", "a", "r", system="Is this safe?"), text("Yes")) != run_id
    assert await tape.call(chat("q", "a", "r"), B) == run_id


async def test_after_a_restart_a_runs_own_prompt_beats_a_hand_off(tape):
    own = await tape.call(chat("q"), calling("go"))
    tape = await tape.restarted()
    await tape.call(chat("q", system="Other."), calling("go"))
    assert await tape.call([*chat("q"), calling("go"), result("ok")], A) == own


async def test_a_reused_tool_call_id_is_no_hand_off(tape):
    run_id = await tape.call(chat("q"), calling("go"))
    assert await tape.call([*chat("other", system="Other."), calling("go"), result("ok")], A) != run_id


@maybe_restarting
async def test_a_given_id_beats_the_messages(tape, restart):
    for run_id in ("one", "two"):
        await tape.call(chat("q"), A, run_id)
    tape = await tape.restarted() if restart else tape
    await tape.call(chat("q", "a", "r", system="It is noon."), B, "one")
    await tape.call(chat("A title, please"), text("Title"), "one")
    request = Request(DIALECTS["embeddings"], {"model": "e", "input": list("abcdefgh")})
    tape.recorder.finish(await tape.recorder.begin(request, "one"), Ending(200, "e", 1, False, Reply(), True))
    runs = await tape.runs()
    assert {name: (run.summary.calls, texts(run)[1:]) for name, run in runs.items()} == {
        "one": (4, ["q", "a", "r", "b"]),
        "two": (1, ["q", "a"]),
    }


async def test_ordinary_ids_are_kept(tape):
    rng = random.Random(1)
    made = [uuid.UUID(int=rng.getrandbits(128), version=4) for _ in range(2000)]
    for given in [
        "task-17",
        "2026-03-04T10:11:12",
        "job:1767225600123",
        *map(str, made),
        *(u.hex for u in made),
    ]:
        assert private_id(given, tape.traces.vault, tape.traces.chain) == given


async def test_two_processes_can_take_turns(tape):
    tapes, said = [tape, Tape(tape.traces)], []
    for turn in range(6):
        await tapes[turn % 2].call(chat(*said, f"q{turn}"), text(f"a{turn}"))
        await tapes[turn % 2].recorder.flush()
        said += [f"q{turn}", f"a{turn}"]
    assert texts(await only_run(tape))[1:] == said


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
async def test_interleaved_agents_come_back_as_they_went(tape, seed):
    """So few words that most agents have a twin. The model is each agent's own list of what was said."""
    rng = random.Random(seed)
    agents = [
        {"said": chat(system=rng.choice("ST")), "turns": rng.randint(1, 5), "call": None} for _ in range(12)
    ]
    calls, failing = 0, seed % 2
    while active := [agent for agent in agents if agent["turns"]]:
        agent, said = (chosen := rng.choice(active)), chosen["said"]
        if agent["call"] is None:
            if said[-1]["role"] in ("system", "assistant"):
                said.append(result("ok") if said[-1].get("tool_calls") else user(rng.choice("qqr")))
            agent["call"] = await tape.begin(said)
            continue
        answer = None if failing and rng.random() < 0.25 else rng.choice([A, A, B, calling("f")])
        tape.end(agent["call"], answer)
        agent["call"], calls = None, calls + 1
        if answer:
            said.append(answer)
            agent["turns"] -= 1
        if not failing and rng.random() < 0.1 and not any(each["call"] for each in agents):
            tape = await tape.restarted()
    runs = (await tape.runs()).values()
    assert sum(run.summary.calls for run in runs) == calls
    expected = sorted(repr(tuple(read_turns(agent["said"]))) for agent in agents)
    assert sorted(repr(run.conversation.messages) for run in runs) == expected
