from kbench.emulate import recording


def found(launch):
    """All that the sanitizer says of what `launch` does, harmless or not."""
    with recording(stops_at_fault=False) as report:
        launch()
    assert report.launches
    return list(report.findings.values())


def kinds(launch):
    return {each.kind.value for each in found(launch)}
