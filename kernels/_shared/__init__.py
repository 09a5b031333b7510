"""What the operators share. A call's arguments go in; checked operands, a launch plan and built kernels come out."""
