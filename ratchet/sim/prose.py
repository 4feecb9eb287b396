"""Markdown to blocks of tidy sentences, with the names of offered tools marked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ratchet.sim.words import short_name, split, typos

TOOL = re.compile(r"⟦([^⟧]+)⟧")
# No instruction is this long, and the limit keeps every later pattern linear in the size of the prompt.
_MAX_SENTENCE = 600

_ITEM = re.compile(r"(\s*)(?:([-*+•])|(?:step )?\d{1,3}[.):])\s+", re.IGNORECASE)
_NOT_PROSE = re.compile(r"\s*(?:#|<[/\w][^>]*>\s*$|---|===|$)")
_SENTENCE_END = re.compile(r'(?<!e\.g)(?<!i\.e)[.!?](?= |$)|(?<=") (?=[A-Z][a-z])')
_SINGLE_QUOTED = re.compile(r"(?<!\w)'([^'\n]{1,200})'(?!\w)")
_NAME = re.compile(r"(?<![\w@./-])(`?)([A-Za-z][\w-]*)(`?)")
_CALLING = re.compile(r"\b(?:call|use|run|invoke|with|using|via) (?:the )?$", re.IGNORECASE)
_KEYWORDS = """otherwise never unless within before after confirm confirmation mention include customer
    amount tell reply minus plus times half percent convert more less than under over above below least most
    exceeds when then stop always call with days total"""
_MENDED = {typo: word for word in re.findall(r"\w+", _KEYWORDS) for typo in typos(word)}
_PUNCTUATION = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "⟦": "[", "⟧": "]", "\u00d7": "*"}
)


@dataclass(frozen=True)
class Block:
    """A paragraph, which has no indent, or a list item."""

    sentences: tuple[str, ...]
    indent: int | None
    numbered: bool


def read_blocks(text: str, tools: tuple[str, ...]) -> Iterator[Block]:
    names = {short_name(tool): tool for tool in tools} | {tool: tool for tool in tools}
    for lines, item in _group_lines(text):
        prose = " ".join(" ".join(lines).split()).translate(_PUNCTUATION).replace("**", "")
        prose = _mark(_SINGLE_QUOTED.sub(r'"\1"', prose), names).replace("`", "")
        sentences = tuple(each for each in split(_SENTENCE_END, prose) if len(each) <= _MAX_SENTENCE)
        yield Block(sentences, len(item[1]) if item else None, bool(item and not item[2]))


def _group_lines(text: str) -> Iterator[tuple[list[str], re.Match[str] | None]]:
    lines: list[str] = []
    item = None
    for line in _without_comments(text).splitlines():
        line = _table_row(line) if line.startswith("|") else line.removeprefix("> ")
        starts = _ITEM.match(line)
        ends = _NOT_PROSE.match(line) or line.lstrip().startswith("```")
        # A line that opens with a capital after one with no full stop is a statement of its own.
        fresh = line[:1].isupper() and not item and lines and lines[-1][-1:].isdigit()
        if starts or ends or fresh:
            if lines:
                yield lines, item
            lines, item = [], starts
        if not ends:
            lines.append(line[starts.end() :] if starts else line)
    if lines:
        yield lines, item


def _without_comments(text: str) -> str:
    first, *rest = text.split("<!--")
    return first + "".join(piece.partition("-->")[2] for piece in rest)


def _table_row(line: str) -> str:
    cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
    return f"- {cells[0]}: {cells[1]}" if len(cells) == 2 else ""


def _mark(text: str, names: dict[str, str]) -> str:
    def mark(match: re.Match[str]) -> str:
        word, start = match[2], match.start()
        if word not in names:
            return _MENDED.get(word.lower()) or str(match[0])
        # A tool called "search" is not named every time that word is used.
        is_ordinary = word.isalpha() and word[1:].islower()
        if is_ordinary and not match[1] and not _CALLING.search(text[max(0, start - 12) : start]):
            return match[0]
        return f"⟦{names[word]}⟧"

    return _NAME.sub(mark, text)
