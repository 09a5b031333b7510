"""The result file, whose format docs/results.md describes.

In: the outcome of each job (`rows.py`), or a CSV file (`reader.py`). Out: a `Row` for each operator, case and backend,
as a CSV file (`writer.py`), as a DataFrame or JSON (`records.py`), and as an exit status (`status.py`).

To add a column, declare it at the end of `Row` in `schema.py` and fill it in `rows.py`. tests/results/test_manual.py
then prints the table to paste into the manual.
"""
