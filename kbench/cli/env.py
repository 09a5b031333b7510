"""`kbench env`."""


def env() -> None:
    """Show the hardware, versions and what can run here."""
    from ..plan.listing import list_backends
    from ..render.console import make_console
    from ..render.inventory import print_backends, print_facts
    from ..session import Session
    from ..worker.machine import environment_facts

    console = make_console()
    with Session() as session:
        print_facts(console, session.ask(environment_facts))
        print_backends(console, session.ask(list_backends))
