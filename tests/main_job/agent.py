"""An ordinary agent on the official SDK. It knows nothing of Ratchet."""

import json
import sys
from pathlib import Path

from openai import OpenAI


def lookup_order(order_id):
    return {"order_id": order_id, "state": "delivered", "email": "dana.w@customer.io"}


def issue_refund(order_id, amount):
    return {"refunded": amount}


def declare(name, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {
        "type": "function",
        "function": {"name": name, "parameters": schema | {"required": [*properties]}},
    }


FUNCTIONS = {"lookup_order": lookup_order, "issue_refund": issue_refund}
TOOLS = [
    declare("lookup_order", order_id="string"),
    declare("issue_refund", order_id="string", amount="number"),
]

client = OpenAI()
for task in sys.argv[1:]:
    skill = Path("skills/refunds/SKILL.md").read_text()
    messages = [
        {"role": "system", "content": f"You work for a shop.\n\n{skill}"},
        {"role": "user", "content": task},
    ]
    while True:
        reply = (
            client.chat.completions.create(model="acme-large", messages=messages, tools=TOOLS)
            .choices[0]
            .message
        )
        messages.append(reply)
        for call in reply.tool_calls or ():
            with Path("tools.log").open("a") as log:
                print(call.function.name, file=log)
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
        if not reply.tool_calls:
            print(reply.content)
            break
