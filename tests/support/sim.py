"""Drives the simulator through a whole task in the chat dialect."""

import json
from dataclasses import dataclass

from ratchet.sim.server import Simulator


def tool(name, description="", /, optional=(), **parameters):
    properties = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in parameters.items()}
    required = [key for key in parameters if key not in optional]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


ORDER = {"order_id": "A17", "total": 80, "days_since_delivery": 12, "status": "delivered", "gift": False}
SHOP_TOOLS = [
    tool("lookup_order", order_id="string"),
    tool("issue_refund", optional=["note"], order_id="string", amount="number", note="string"),
    tool("escalate", order_id="string", priority={"enum": ["low", "high"]}),
]
SHOP_RESULTS = {"lookup_order": ORDER, "issue_refund": {"refund_id": "RF-9"}, "escalate": {"ticket": "T-4"}}
REFUND_STEPS = """1. Look up the order with `lookup_order`.
2. If it is within 30 days, call `issue_refund` with the order_id and amount 25.
3. Tell the customer the amount."""


@dataclass
class Outcome:
    calls: list
    replies: list

    @property
    def reply(self):
        return self.replies[-1]

    @property
    def names(self):
        return [name for name, _ in self.calls]


def post(simulator, path, body):
    response = simulator.respond(path, body)
    return response.status, json.loads(b"".join(response.chunks))


def converse(system, *turns, tools=SHOP_TOOLS, results=None, simulator=None):
    simulator, results = simulator or Simulator(), SHOP_RESULTS | (results or {})
    messages, outcome = [{"role": "system", "content": system}], Outcome([], [])
    for turn in turns or ["Please refund order A17."]:
        messages.append({"role": "user", "content": turn})
        while True:
            status, body = post(
                simulator, "chat/completions", {"model": "m", "messages": messages, "tools": tools}
            )
            assert status == 200, body
            message = body["choices"][0]["message"]
            messages.append(message)
            if not message.get("tool_calls"):
                outcome.replies.append(message["content"])
                break
            (call,) = message["tool_calls"]
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            outcome.calls.append((name, arguments))
            assert len(outcome.calls) < 50, "the simulator is looping"
            result = results.get(name, {"ok": True})
            result = result(arguments) if callable(result) else result
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return outcome
