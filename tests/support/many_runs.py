"""Fills real stores quickly, through the same packing and rows as the recorder and the ledger."""

import random
import time

from ratchet.ledger.transaction import INSERT_CHARGES
from ratchet.store.rows import insert_rows
from ratchet.traces.ids import Ids, name_of
from ratchet.traces.recording.calls import CallRecord, CallRow, Packer, write_records
from ratchet.wire.conversation import Message, Setup, ToolCall, text_message
from tests.support.upstream import text, tool_call

MODELS = ("acme-large", "acme-small")
_ASKS = ("Refund", "Track", "Cancel", "Exchange", "Explain the invoice for", "Change the address on")
_GOODS = ("kettle", "lamp", "bicycle", "desk", "jacket", "camera", "tent")
_RUNS_PER_WRITE = 2000


def task(number):
    return f"{_ASKS[number % len(_ASKS)]} order A{number}, the {_GOODS[number % len(_GOODS)]}, please."


def _replies(number, turns):
    """What each call adds to the conversation."""
    if turns == 1:
        yield [text_message("user", task(number)), text_message("assistant", "That is done.")]
        return
    for turn in range(turns):
        asked = task(number) if turn == 0 else f"And what about item {turn}?"
        call = ToolCall(f"c{turn}", "lookup_order", f'{{"order_id": "A{number}", "item": {turn}}}')
        yield [text_message("user", asked), Message("assistant", tool_calls=(call,))]
        found = text_message("tool", f'{{"item": {turn}, "status": "shipped"}}', tool_call_id=call.id)
        yield [
            found,
            text_message("assistant", f"Item {turn} has been shipped, and should arrive this week."),
        ]


async def add_runs(traces, count, *, turns=1, system="Be brief.", simulated=False, command=None):
    """Adds runs a second apart that end now, and gives their ids, oldest first. Each call costs $0.001."""
    packer, ids, now = Packer(traces), Ids(), int(time.time() * 1000)
    run_ids, records = [], []
    for number in range(count):
        run_ids.append(name_of("run", ids.next()))
        model, at, parent, start = MODELS[number % 2], now - (count - 1 - number) * 1000, None, 0
        for messages in _replies(number, turns):
            call, length = ids.next(), start + len(messages)
            place = (call, run_ids[-1], parent, start, length, -call, -call, None)
            row = CallRow(*place, at, model, 200, True, 10**6, 500, 50)
            opening = (None, None) if parent else (Setup("chat", model), [text_message("system", system)])
            records.append(
                CallRecord(*packer.seal(row, packer.draft(*opening, messages)), simulated, command)
            )
            parent, start = call, length
        if len(records) >= _RUNS_PER_WRITE or number == count - 1:
            await traces.db.write(lambda db, batch=records: write_records(db, batch))
            records = []
    return run_ids


async def add_charges(ledger, count, *, days=30, seed=0):
    """Spreads charges over the days up to the ledger's now. The caps' totals are left as they are."""
    chance, now = random.Random(seed), int(ledger.clock() * 1000)

    def charge(number):
        at, amount = now - (count - 1 - number) * days * 86_400_000 // count, chance.randrange(10**6)
        purpose, key = chance.choice(("agent", "agent", "check")), chance.choice((None, "ci", "bot"))
        labels = (
            at,
            purpose,
            chance.choice(MODELS),
            f"run-{number // 10}",
            key,
            number % 7 == 0,
            number % 11 == 0,
            None,
        )
        return (*labels, amount, amount, amount * (number % 13 == 0), "usage", 500, 50)

    await ledger._db.write(lambda db: insert_rows(db, INSERT_CHARGES, [charge(n) for n in range(count)]))


# The tool that each calls after its lookup, and its last words.
BEHAVIOURS = {
    "escalate": ("transfer_to_human_agents", "A colleague will take over."),
    "refund": ("issue_refund", "The money is on its way."),
    "cancel": ("cancel_order", "It is cancelled."),
    "move": ("update_address", "The address is changed."),
    "track": (None, "It has been shipped."),
    "ask": (None, "Which item do you mean?"),
}


def run_that(behaviour, number):
    """A record to import, whose id starts with its behaviour."""
    last_tool, closing = BEHAVIOURS[behaviour]
    messages = [{"role": "user", "content": task(number)}]
    for name in filter(None, ["lookup_order", last_tool]):
        messages += [tool_call(name, order_id=f"A{number}"), {"role": "tool", "content": "ok"}]
    return {"id": f"{behaviour}-{number}", "model": MODELS[0], "messages": [*messages, text(closing)]}
