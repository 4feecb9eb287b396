"""What is reserved for a call's input. The model costs $1 a million tokens in and up to $1.25 cached."""

import copy
import itertools

import pytest

from ratchet.proxy.caller import Caller
from ratchet.wire.conversation import Message, Part, ToolCall
from ratchet.wire.dialect import Reply
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.usage import Usage
from tests.support.proxy import MODEL, ask, body_for, charges, runs_of, speaks, use, user
from tests.support.upstream import text

WINDOW = 1_050_000
LONG = "word " * 4000
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
CALL = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}


def thinker(*outputs):
    outputs, ids = itertools.chain(outputs, itertools.repeat(50)), itertools.count()
    message = Message("assistant", (Part(kind="reasoning", native=THOUGHT),), (ToolCall("c1", "look", "{}"),))
    return speaks(
        lambda *_: Reply(message=message, usage=Usage(input=900, output=next(outputs)), id=f"r{next(ids)}")
    )


async def input_reserved(proxy):
    return ((await charges(proxy))[-1][2] - 100 * 10_000) // 1250


async def test_an_extension_is_bounded_by_reported_tokens_and_new_bytes(proxy):
    await ask(proxy, text=LONG)
    assert await input_reserved(proxy) > len(LONG)
    await ask(proxy, messages=[user(LONG), text("Hello."), user("x" * 1000)])
    assert len(LONG) // 4 + 1000 < await input_reserved(proxy) < len(LONG) // 4 + 1300


@pytest.mark.parametrize(
    "change", [{"tools": [{"function": {"name": "f"}}]}, {"response_format": {"type": "json_object"}}]
)
async def test_a_changed_prompt_is_no_extension(proxy, change):
    await ask(proxy, text=LONG)
    await ask(proxy, messages=[user(LONG), text("Hello."), user("More")], **change)
    assert await input_reserved(proxy) > len(LONG)


async def test_tokens_that_the_provider_adds_to_new_turns_count(proxy, upstream):
    upstream.handler = thinker()
    tools = [{"name": "big", "description": LONG, "input_schema": {}, "defer_loading": True}]
    await ask(proxy, "messages", tools=tools)
    found = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "tool_reference", "tool_name": "big"}],
    }
    await ask(proxy, "messages", tools=tools, messages=[user("Hi"), text("Looking."), user([found])])
    assert await input_reserved(proxy) > 950 + len(LONG)


@pytest.mark.parametrize("instructions", ["First", "Second"], ids=["same agent", "hand-off"])
async def test_reasoning_echoed_by_id_is_bounded_by_its_reply(proxy, upstream, instructions):
    upstream.handler = thinker(5000)
    await ask(proxy, "responses", instructions="First")
    await ask(proxy, "responses", [user("Hi"), THOUGHT, CALL, RESULT], instructions=instructions)
    assert 5900 < await input_reserved(proxy) < 6500
    (run,) = await runs_of(proxy)
    assert not run.partial


async def test_the_longest_thinker_among_twins_sets_the_bound(proxy, upstream):
    upstream.handler = thinker(5000, 10)
    for turns in ([user("Hi")], [user("Hi")], [user("Hi"), THOUGHT, CALL, RESULT]):
        await ask(proxy, "responses", turns)
    assert 5900 < await input_reserved(proxy) < 6500


@pytest.mark.parametrize(
    "fields",
    [
        {"input": [user("Other"), THOUGHT, CALL, RESULT]},
        {"input": [user("Hi"), {"type": "item_reference", "id": "m"}, CALL, RESULT]},
        {"previous_response_id": "unseen"},
        {"conversation": "c"},
    ],
)
async def test_history_that_was_never_seen_reserves_the_window(proxy, upstream, fields):
    upstream.handler = thinker()
    await ask(proxy, "responses")
    await ask(proxy, "responses", **fields)
    assert await input_reserved(proxy) == WINDOW


@pytest.mark.parametrize(
    "fields",
    [{"input": [user("Hi"), THOUGHT, CALL, RESULT]}, {"input": [RESULT], "previous_response_id": "r0"}],
    ids=["reasoning", "previous_response_id"],
)
async def test_a_restart_does_not_lock_a_conversation_out(project, upstream, fields):
    use(project, upstream)
    upstream.handler = thinker(5000)
    for each in ({}, fields):
        async with project.proxy(RATCHET_DAILY_USD_CAP="0.50") as proxy:
            assert (await ask(proxy, "responses", **each)).status_code == 200
            reserved, runs = await input_reserved(proxy), await runs_of(proxy)
    assert 5900 < reserved < 6500
    assert [(run.summary.calls, run.partial, len(run.conversation.messages)) for run in runs] == [
        (2, False, 4)
    ]


@pytest.mark.parametrize("purpose", ["agent", "adjudicate"])
@pytest.mark.parametrize("name", ["chat", "responses", "messages", "embeddings"])
@pytest.mark.parametrize("model", [MODEL, "ultra"])
async def test_preparing_a_call_leaves_the_clients_body_alone(project, name, purpose, model):
    knobs = '[providers.p]\nbase_url = "http://127.0.0.1:9/v1"\ncache_hints = true\npricing = "free"\n'
    project.write("ratchet.toml", f'{knobs}[models.adjudicate]\nmodel = "{model}"\neffort = "low"\n')
    nested = {name: {"a": [1]} for name in ("stream_options", "chat_template_kwargs", "output_config")}
    body = body_for(name, model=model, stream=True, system="S", reasoning={}, **nested)
    body["messages"] = [{"role": "system", "content": "S"}, user("Hi")]
    if name == "chat":
        del body["system"]
    before = copy.deepcopy(body)
    async with project.services(RATCHET_UPSTREAM="sim") as services:
        quote = (await services.pipeline()).quote(DIALECTS[name], body, Caller(purpose))
    assert body == before
    assert quote.body != before or (model == MODEL and name != "chat")
