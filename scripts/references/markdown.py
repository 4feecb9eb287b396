from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (header, *rows)
    ]
    lines.insert(1, " | ".join("---" for _ in header))
    return "\n".join(f"| {line} |" for line in lines)


def code_list(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)
