"""Renders the blind voting page."""

import base64
import hashlib
from collections.abc import Sequence

from ratchet.arena.annotate.ballot import Seating
from ratchet.arena.annotate.blinding import name_hider
from ratchet.arena.annotate.votes import FORMAT
from ratchet.arena.records import Manifest
from ratchet.arena.report.templating import environment


def voting_page(manifest: Manifest, seatings: Sequence[Seating]) -> str:
    hide = name_hider(manifest)
    # A text plays in many rounds, and is written once.
    places: dict[str, int] = {}
    rounds = []
    for seating in seatings:
        texts = (seating.round.prompt.text, *(answer.text for answer in seating.answers))
        shown = [places.setdefault(text, len(places)) for text in texts]
        rounds.append({"key": seating.key, "texts": shown})
    templates = environment("ratchet.arena.annotate")
    script = templates.get_template("vote.js").render()
    return templates.get_template("vote.html").render(
        ballot={"format": FORMAT, "tournament": manifest.id, "rounds": rounds, "texts": [*map(hide, places)]},
        criteria=hide(manifest.criteria),
        simulated=manifest.simulated,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
