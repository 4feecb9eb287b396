"""The arena commands that read a finished tournament."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from ratchet.cli.output import SIMULATED, say, table
from ratchet.config.money import dollars

if TYPE_CHECKING:
    from ratchet.arena.ratings.standings import Standings

app = typer.Typer()


def print_standings(standings: Standings) -> None:
    from ratchet.arena.ratings import wording as words

    manifest, names, jury = standings.manifest, standings.names, standings.jury
    say(f"Tournament {manifest.id}{f' {SIMULATED}' if manifest.simulated else ''}", bold=True)
    table(
        ["#", "Model", "Rating", "95% interval", "Length-controlled", "W-L-T", "Per answer", "Time"],
        [
            [
                words.NOTHING if row.overall.rating is None else place,
                row.entrant.name,
                words.points(row.overall.rating),
                words.span(row.overall.interval),
                words.points(row.length_controlled.rating),
                f"{row.overall.wins}-{row.overall.losses}-{row.overall.ties}",
                words.price(row.usage.cost_per_answer),
                words.seconds(row.usage.duration_ms),
            ]
            for place, row in enumerate(standings.ratings, 1)
        ],
    )
    say(f"\n{words.headline(standings)}", bold=True)
    if len(standings.too_close) > 1 or (
        standings.too_close and not standings.ratings[0].overall.too_close_to
    ):
        runs: list[list[str]] = []
        for one, other in standings.too_close:
            if not runs or runs[-1][-1] != one:
                runs.append([one])
            runs[-1].append(other)
        chains = "; ".join(" ~ ".join(names[model] for model in run) for run in runs)
        say(f"Neighbours too close to call: {chains}")
    say(words.tally(standings))
    say(f"Answers cost {dollars(standings.answers_cost)}, and judging {dollars(standings.judges_cost)}.")
    if jury.agreement.compared:
        say(
            f"Judges agree {words.percent(jury.agreement.share)} of the time; kappa {words.kappa(jury.agreement)}."
        )
    if flips := [f"{j.judge} {words.percent(j.flip_rate)}" for j in jury.judges if j.flip_rate is not None]:
        say(f"Votes that flipped with the seats: {', '.join(flips)}.")
    for footnote in words.footnotes(standings):
        say(f"Note: {footnote}")
