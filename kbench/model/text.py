"""Text from a kernel or a command line, made safe to store and to show."""

from collections.abc import Sequence


def one_line(text: str, limit: int | None = None) -> str:
    """Joins the lines of a text with spaces, cuts it to `limit` characters, and then escapes unprintable ones."""
    if text.isprintable() and (limit is None or len(text) <= limit):
        return text.strip()
    joined = " ".join(line.strip() for line in text.splitlines() if line.strip())
    if limit is not None and len(joined) > limit:
        joined = joined[: limit - 3] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in joined)


def count(number: int, noun: str, plural: str = "") -> str:
    """Returns a number with its noun, such as "1 case" or "2,048 cases"."""
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Lists the first few names, as in "a, b, c and 4 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
