"""Text from a kernel or a command line, made safe to store and to show."""

from collections.abc import Sequence


def one_line(text: str, limit: int | None = None) -> str:
    """Line breaks become spaces, and control characters are spelt out so that no terminal obeys them."""
    if text.isprintable() and (limit is None or len(text) <= limit):
        return text.strip()
    joined = " ".join(line.strip() for line in text.splitlines() if line.strip())
    if limit is not None and len(joined) > limit:
        joined = joined[: limit - 3] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in joined)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
