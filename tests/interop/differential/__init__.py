"""Tests the shell on random tables and queries, with DuckDB and pyarrow as the judges.

    cd tests/interop
    python -m differential --mct ../../target/debug/mct --seed 1 --rounds 10 [--kind sql] [--workers 3]

There are four kinds of round:

    files   one table of random types, in files of any format, under scans, filters, joins and CTEs
    plans   integers under deep plans, for the joins, top-k and aggregates that push filters down
    sql     tiny tables under subqueries, set operations, constant columns and computed floats
    grammar tiny tables of many types under freely composed queries, which are shrunk when they fail

Round i uses the seed N + i, which fixes its tables and queries, with or without workers. The exit status is 1 after a
mismatch. The folder of a failed round is kept, with a script for each mismatch. To replay one, run this in that folder:

    mct --warehouse warehouse --file mismatch-1.sql

The script of a shrunk query makes its own tables, t0 and so on, unless the fault needs the stored ones.
"""
