"""`kbench list`."""

from functools import partial

from . import options


def list_(
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    k: options.Keyword = None,
    suite: options.Suite = None,
    set: options.Set = None,
    stress: options.Stress = False,
    device: options.Device = None,
    cases: options.Cases = None,
) -> None:
    """List operators and backends, or an operator's cases."""
    given = options.collect(locals())

    from ..render.console import make_console
    from ..render.inventory import print_backends, print_cases, print_operators
    from ..runs.options import parse_selection
    from ..runs.plan.listing import list_backends, list_cases, list_operators
    from ..runs.session import Session

    selection, console = parse_selection(given), make_console()
    with Session() as session:
        # A device's cases can be listed on a machine that lacks it.
        device_type = (selection.device or session.default_device()).partition(":")[0]
        if ops or dtype or shape or layout or k or suite or set or stress:
            print_cases(console, session.ask(partial(list_cases, selection, device_type), selection))
        else:
            print_operators(console, session.ask(partial(list_operators, selection, device_type), selection))
            print_backends(console, session.ask(list_backends))
