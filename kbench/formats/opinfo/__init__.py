"""Generates the table of `torch:NAME` from OpInfo, the database of operators in torch's own tests.

In: an operator's name. Out: `samples.make_table` returns an `Op`, with a case for each of torch's small samples and the
larger calls of `plain_calls.py`.
"""
