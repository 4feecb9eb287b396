"""Jinja for the pages that stand alone."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def environment(package: str) -> Environment:
    """The package's own templates, and the report's, which hold the colours that both pages use."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("ratchet.arena.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
