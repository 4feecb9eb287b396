"""What a tournament will call and cost, worked out before anything is spent."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ratchet.arena.answers import answer_request
from ratchet.arena.ballots import ballot_request
from ratchet.arena.book import Book
from ratchet.arena.jury import panel_for
from ratchet.arena.models import Models
from ratchet.arena.pool import Candidate, Pool
from ratchet.arena.probe import PROBE_PROMPT, as_probed
from ratchet.arena.schedule import Schedule
from ratchet.arena.tournament import ballot_key
from ratchet.config.errors import UserError
from ratchet.config.money import dollars
from ratchet.ledger.caps import DAILY, purpose_scope
from ratchet.ledger.report import today
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, dumps
from ratchet.wire.usage import Usage

# Guesses, for the estimate alone. The ledger reserves each call's worst case.
ANSWER_TOKENS = 500
THINKING_TOKENS = 1500
BALLOT_TOKENS = 150
_BYTES_PER_TOKEN = 4


class Room(NamedTuple):
    left: int
    cap: str
    remedy: str


@dataclass
class Estimate:
    answers: int = 0
    judge_calls: int = 0
    probes: int = 0
    likely: int = 0
    # If each of these calls ran to its output limit.
    at_limits: int = 0
    # The largest reservation that one call needs, and whose it is.
    dearest_call: tuple[int, str] = (0, "")


def check_prices(models: Models, names: Iterable[str]) -> None:
    """Names every model that has no provider or no price, at once."""
    problems = []
    for name in dict.fromkeys(names):
        try:
            models.client.price(models.choice(name).dialect, name, "arena", Usage())
        except ApiError as error:
            problems.append(error.message)
    if problems:
        raise UserError("\n\n".join(problems))


def estimate(models: Models, pool: Pool, schedule: Schedule, book: Book, *, probe: bool) -> Estimate:
    """Of the calls that are still to make."""
    found, rules, client = Estimate(), pool.rules, models.client
    candidates = {each.key: each for each in pool.candidates}

    def add(model: str, body: Json, calls: int, likely: Usage, most: Usage) -> None:
        dialect = models.choice(model).dialect
        found.likely += calls * client.price(dialect, model, "arena", likely)
        found.at_limits += calls * client.price(dialect, model, "arena", most)
        found.dearest_call = max(found.dearest_call, (client.worst_case(dialect, body, "arena"), model))

    def add_answer(candidate: Candidate, prompt: str, tokens_out: int) -> None:
        body = answer_request(models.choice(candidate.model), candidate, prompt)
        tokens_in, limit = _tokens(prompt) + 10, candidate.max_tokens
        likely, most = (Usage(input=tokens_in, output=each) for each in (min(limit, tokens_out), limit))
        add(candidate.model, body, 1, likely, most)

    # By judge and prompt: the calls, and the tokens of the answers in them, likely and at most.
    calls: Counter[tuple[str, str]] = Counter()
    likely_in, most_in = calls.copy(), calls.copy()
    wanted: dict[tuple[str, str], str] = {}
    for fixture in schedule.waiting:
        known = {key: book.answers.get((key, fixture.prompt.id)) for key in (fixture.a, fixture.b)}
        wanted |= {(key, fixture.prompt.id): fixture.prompt.text for key in known if not known[key]}
        if any(answer and answer.error for answer in known.values()):
            continue
        had = sum(_tokens(answer.text) for answer in known.values() if answer)
        limits = [candidates[key].max_tokens for key in known if not known[key]]
        for judge in panel_for(pool, fixture.a, fixture.b).seated:
            unpaid = sum(ballot_key(fixture.id, judge, each) not in book.ballots for each in (False, True))
            calls[judge, fixture.prompt.text] += unpaid
            likely_in[judge, fixture.prompt.text] += unpaid * (
                had + sum(min(ANSWER_TOKENS, n) for n in limits)
            )
            most_in[judge, fixture.prompt.text] += unpaid * (had + sum(limits))

    for (key, _), text in wanted.items():
        add_answer(candidates[key], text, ANSWER_TOKENS + _thinking(candidates[key]))
    for candidate in pool.candidates if probe else ():
        add_answer(as_probed(candidate), PROBE_PROMPT, 10 + _thinking(candidate) // 10)
    for (judge, text), count in (+calls).items():
        answers, longest = likely_in[judge, text] // count, most_in[judge, text] // count
        body = ballot_request(
            models.choice(judge), rules, (text, "." * answers * _BYTES_PER_TOKEN, ""), "prompt"
        )
        size, limit = len(dumps(body)) // _BYTES_PER_TOKEN, rules.judge_max_tokens
        likely = Usage(input=size, output=min(BALLOT_TOKENS, limit))
        add(judge, body, count, likely, Usage(input=size - answers + longest, output=limit))
    found.answers, found.judge_calls, found.probes = (
        len(wanted),
        calls.total(),
        len(candidates) if probe else 0,
    )
    return found


async def room_under_caps(models: Models) -> Room | None:
    """What the tightest cap has left."""
    uses = (await today(models.pipeline.ledger, simulated=models.simulated)).caps
    options = {DAILY: "", purpose_scope("arena"): " --purpose arena"}
    rooms = [
        Room(
            use.left,
            use.label,
            f"lift it for today with `ratchet cap raise USD{options[use.scope]} --reason TEXT`",
        )
        for use in uses
        if use.scope in options
    ]
    if envelope := models.envelope:
        rooms.append(Room(envelope.cap, envelope.label, "raise --max-usd"))
    return min(rooms, default=None)


def require_fit(found: Estimate, room: Room | None, *, resuming: bool) -> None:
    """One that has begun may go on as far as the cap lets it."""
    if room is None or resuming:
        return
    only = f"{room.cap} has only {dollars(room.left)} left. Nothing was spent."
    if found.likely > room.left:
        raise UserError(
            f"This would cost about {dollars(found.likely)}, and {only} "
            f"Use fewer rounds or models, or {room.remedy}."
        )
    reserved, model = found.dearest_call
    if reserved > room.left:
        raise UserError(
            f"One call to {model} has to reserve {dollars(reserved)}, and {only} "
            f"Lower its output limit, or {room.remedy}."
        )


def _tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN


def _thinking(candidate: Candidate) -> int:
    return THINKING_TOKENS if candidate.asked_to_think else 0
