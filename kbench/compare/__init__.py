"""Two sets of rows, judged against each other. docs/comparing.md gives the method. Nothing here imports torch."""
