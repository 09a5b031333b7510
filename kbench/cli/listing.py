"""`kbench list`."""

from . import options


def list_(
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    keyword: options.Keyword = None,
    suite: options.Suite = None,
    device: options.Device = None,
    cases: options.Cases = None,
) -> None:
    """List operators and backends, or an operator's cases."""
    from ..selection import parse_selection

    selection = parse_selection(
        ops=ops, dtype=dtype, shape=shape, layout=layout, keyword=keyword, suite=suite, device=device, cases=cases
    )

    from .. import inventory
    from ..render.console import make_console
    from ..render.inventory import print_backends, print_cases, print_operators

    console = make_console()
    if not (ops or dtype or shape or layout or keyword or suite):
        print_operators(console, inventory.operators(selection))
        print_backends(console, inventory.backends())
    else:
        print_cases(console, inventory.cases(selection))
