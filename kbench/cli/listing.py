"""`kbench list` and `kbench env`."""

from functools import partial
from typing import TYPE_CHECKING

from ..model.options import LIST, options_taken_by
from .options import with_run_options

if TYPE_CHECKING:
    from ..runs.options import Options


@with_run_options(LIST)
def list_(options: "Options") -> None:
    """List operators and backends, or an operator's cases."""
    from ..render.console import make_console
    from ..render.inventory import print_backends, print_cases, print_operators
    from ..runs.options import parse_selection
    from ..runs.plan.listing import list_backends, list_cases, list_operators
    from ..runs.session import Session

    selection = parse_selection(options)
    filters = [each.keyword for each in options_taken_by(LIST) if each.keyword not in ("device", "cases")]
    console = make_console()
    with Session() as session:
        # A device's cases can be listed on a machine that lacks it.
        device_type = (selection.device or session.default_device()).partition(":")[0]
        if any(getattr(options, keyword) for keyword in filters):
            print_cases(console, session.ask(partial(list_cases, selection, device_type), selection))
        else:
            print_operators(console, session.ask(partial(list_operators, selection, device_type), selection))
            print_backends(console, session.ask(list_backends))


def env() -> None:
    """Show the hardware, versions and what can run here."""
    from ..render.console import make_console
    from ..render.inventory import print_backends, print_facts
    from ..runs.plan.listing import list_backends
    from ..runs.session import Session
    from ..system.machine import environment_facts

    console = make_console()
    with Session() as session:
        print_facts(console, session.ask(environment_facts))
        print_backends(console, session.ask(list_backends))
