"""How a Triton kernel reaches an operand."""

NUMBER = 0  # passed by value
SINGLE = 1  # one element in memory
DENSE = 2  # contiguous over the whole loop
ALONG = 3  # contiguous in the inner loop
ACROSS = 4  # contiguous in the second loop
STRIDED = 5  # anything else; in a loop that moves vectors, constant in the inner loop
