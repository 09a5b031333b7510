"""Speed targets, judged on result files. They are never part of the tests."""
