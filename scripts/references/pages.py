from pathlib import Path

from scripts.references.commands import commands_page
from scripts.references.routes import routes_page
from scripts.references.settings import settings_page

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "reference"

_NOTICE = "<!-- Written by `python -m scripts.references`. Edit the source, not this page. -->"


def pages() -> dict[str, str]:
    blocks = {
        "settings.md": ["# Every setting", *settings_page()],
        "commands.md": ["# Every command", *commands_page()],
        "api.md": ["# Every API route", *routes_page()],
    }
    return {name: "\n\n".join([_NOTICE, *page]) + "\n" for name, page in blocks.items()}
