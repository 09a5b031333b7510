"""From a selection to rows: plan, hand each case to a worker process, collect what comes back."""
