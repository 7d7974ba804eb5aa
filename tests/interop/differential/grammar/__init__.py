"""Queries from a typed, recursive grammar, and the means to judge and shrink them.

`Selects` makes queries, whose FROM clauses come from `Sources` and whose expressions come from `Expressions`. Both call
it back for the queries nested in them. Every query has one right answer: rows are sorted totally under a LIMIT or a
ROWS frame, and floats are small multiples of a power of two, so their sums don't depend on the order of the rows.

To test another function or operator, add a line to `forms`. `differences` lists where DuckDB is not our reference.
"""
