"""Presents results to people and to programs. Nothing here imports torch.

In: a `Run`, a `Comparison`, the `History` of saved runs, a sanitizer's findings, or a listing. Out: text for the
terminal, Markdown, JSON, JUnit XML, or an HTML page.

`formats.py` is the entry for runs (`run/`) and comparisons (`comparison/`), and `report/` shows saved runs. The other
files are the tables and phrases that these share.
"""
