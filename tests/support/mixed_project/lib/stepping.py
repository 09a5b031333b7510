from pathlib import Path


def step():
    return int(Path(__file__).with_name("step.txt").read_text())
