"""`kbench env`."""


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
