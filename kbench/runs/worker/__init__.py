"""The inside of a worker process. `messages.py` is its protocol, and `main.py` answers each message."""
