"""What the operators have in common: argument checks, loop planning, backends and builds."""
