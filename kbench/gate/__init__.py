"""The CI job: measure against a baseline, and measure again whatever looks bad before believing it."""
