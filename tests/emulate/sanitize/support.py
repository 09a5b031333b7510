from kbench.emulate.interpreter.log import begin


def found(launch):
    """All that the sanitizer says of what `launch` does, harmless or not."""
    log = begin(stops_at_fault=False)
    launch()
    assert log.launches
    return list(log.found.values())


def kinds(launch):
    return {each.kind.value for each in found(launch)}
