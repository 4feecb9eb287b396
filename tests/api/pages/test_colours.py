import re

import pytest

from ratchet.config.settings import SHIPPED

TONES = ("good", "warn", "bad", "sim")
TEXT_ON = [
    *((text, ground) for text in ("text", "muted", "accent") for ground in ("page", "surface", "sunken")),
    *((tone, ground) for tone in TONES for ground in ("surface", f"{tone}-soft")),
    *(("text", f"{tone}-mark") for tone in TONES[:3]),
    *(("muted", f"{tone}-soft") for tone in TONES[:3]),
    ("accent", "info-soft"),
    ("on-accent", "accent"),
]


def luminance(colour):
    channels = (byte / 255 for byte in bytes.fromhex(colour))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("theme", [0, 1], ids=["light", "dark"])
def test_text_has_the_contrast_that_wcag_aa_asks_for(theme):
    sheet = (SHIPPED / "dashboard/static/css/tokens.css").read_text()
    found = re.findall(r"--([\w-]+): light-dark\(#(\w{6}), #(\w{6})\)", sheet)
    light = {name: luminance(colours[theme]) + 0.05 for name, *colours in found}
    assert [(a, b) for a, b in TEXT_ON if max(light[a] / light[b], light[b] / light[a]) < 4.5] == []
