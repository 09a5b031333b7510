"""Formats times, rates and relative changes for tables."""


def figure(value: float | None) -> str:
    """Formats a number with one decimal place, or with none from 100 on."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}"


def microseconds(value: float | None, is_traced: bool) -> str:
    """Formats a time. A kernel time from the GPU's trace is more precise, so below 10 µs it gets two decimals."""
    return f"{value:.2f}" if is_traced and value is not None and value < 9.995 else figure(value)


def percent(change: float, precise: bool = True) -> str:
    """Formats a relative change, such as 0.1 as "+10.0%". A tenfold increase or more is shown as a factor, "12x"."""
    if change >= 9:
        return f"{1 + change:,.0f}x"
    text = f"{change:+.1%}" if precise and change < 0.9995 else f"{change:+.0%}"
    return text if text.strip("+-0.%") else text[1:]  # zero has no sign
