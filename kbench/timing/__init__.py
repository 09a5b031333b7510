"""How long a call takes, and how long the machine needs to move its bytes."""
