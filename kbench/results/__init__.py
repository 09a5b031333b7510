"""The result file: its columns, its writer and its reader. docs/results.md describes the format."""
