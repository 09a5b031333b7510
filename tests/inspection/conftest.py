from tests.harness.conftest import kbench, no_step_summary

__all__ = ["kbench", "no_step_summary"]
