"""Two sets of rows, judged against each other. docs/method.md gives the method. Nothing here imports torch."""
