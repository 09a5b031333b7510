"""`kbench env`."""


def env() -> None:
    """Show the hardware, versions and what can run here."""
    from .. import inventory
    from ..render.console import make_console
    from ..render.inventory import print_backends, print_facts

    console = make_console()
    print_facts(console, inventory.facts())
    print_backends(console, inventory.backends())
