"""Numbers, as short as they can be read."""


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}"


def microseconds(value: float | None, is_traced: bool) -> str:
    """A kernel time is good to another digit."""
    return f"{value:.2f}" if is_traced and value is not None and value < 9.995 else figure(value)


def percent(change: float, precise: bool = True) -> str:
    """Of a change: 0.1 is +10.0%. From ten times as much, the factor."""
    if change >= 9:
        return f"{1 + change:,.0f}x"
    text = f"{change:+.{int(precise and change < 0.9995)}%}"
    return text if text.strip("+-0.%") else text[1:]
