"""An agent on openai-agents that hands the task to a second agent, with its own prompt and tools."""

import sys

from tests.support.shop import SKILL, SKILL_PATH, Shop, model
from tests.support.upstream import text, tool_call

TRIAGE = (
    "You are the front desk. Pass every damaged order on to the refunds agent, and say nothing yourself.\n"
)
AGENT = """
from pathlib import Path
from agents import Agent, Runner, function_tool, set_default_openai_api

@function_tool
def lookup_order(order_id: str) -> str:
    return "delivered"

@function_tool
def issue_refund(order_id: str, amount: int) -> str:
    return "done"

set_default_openai_api("chat_completions")
skill, triage = (Path(name).read_text() for name in ("skills/refunds/SKILL.md", "skills/triage.md"))
refunds = Agent("refunds", instructions=skill, tools=[lookup_order, issue_refund], model="acme-large")
desk = Agent("desk", instructions=triage, handoffs=[refunds], model="acme-large")
Runner.run_sync(desk, "Order A10 broke.")
"""


def two_agents(body):
    reply = whichever_agent(body)
    for call in reply.get("tool_calls", ()):
        call["id"] = f"c{len(body['messages'])}"
    return reply


def whichever_agent(body):
    messages, offered = body["messages"], {tool["function"]["name"] for tool in body["tools"]}
    assert [message["role"] for message in messages].count("system") == 1
    if "front desk" not in messages[0]["content"]:
        assert offered == {"lookup_order", "issue_refund"}
        return model({"messages": messages[:2] + messages[4:]})
    assert offered == {"transfer_to_refunds"}
    return tool_call("transfer_to_refunds") if "Pass every" in messages[0]["content"] else text("Sorry.")


async def test_each_agents_prompt_is_replayed_where_it_applied(project, upstream):
    project.write("skills/triage.md", TRIAGE)
    shop = Shop(project, upstream)
    upstream.model = two_agents
    project.run("record", "--", sys.executable, "-c", AGENT)
    (golden,) = project.json("bless", "--all")["goldens"]
    assert golden["skills"] == ["refunds", "skills/triage.md"]

    shop.edit("front desk.", "front desk of a shop.", "skills/triage.md")
    shop.edit("Look up", "First look up")
    assert (await shop.check())["decision"] == "PASS"

    shop.edit("of 40", "of 20")
    assert "issue_refund: amount was 40, now 20" in (await shop.check())["summary"]
    project.run("rebless")
    assert (await shop.check())["decision"] == "PASS"

    project.write(SKILL_PATH, SKILL)
    shop.edit("Pass every", "Never pass a", "skills/triage.md")
    verdict = await shop.check()
    assert verdict["decision"] == "BLOCK"
    assert "hand_off" in {finding["kind"] for finding in verdict["goldens"][0]["findings"]}
