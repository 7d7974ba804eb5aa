"""Pruning by statistics, and planning on a wide table."""

import json
from functools import partial

from ..bench import Bench, median_of
from ..table import Table

ANALYZE = "ANALYZE TABLE t COMPUTE STATISTICS"


def point_query(bench: Bench, files: int) -> None:
    table, delta = Table("s3://bench/t"), Table(str(bench.scratch / "delta"))
    bench.fill(table, range(files), "counter")
    with bench.without_latency():
        bench.shell(table.refreshed())
        bench.record(f"Analyze {files:,} files, S3 with no latency", "mct", bench.shell(ANALYZE))
    work, predicate = f"Point query over {files:,} files", f"id = {files // 3}"
    query = partial(bench.shell, f"SELECT count(dt) FROM t WHERE {predicate}")
    bench.record(work, "mct", median_of(5, query), "includes reading the file from slow S3")
    bench.make("delta_list", delta.location, files)
    with bench.peer("delta-rs", [delta]) as peer:
        bench.record(work, "delta-rs", bench.ask(peer, predicate), "opens and prunes only")
        bench.record(work, "delta-rs, warm", bench.ask(peer, predicate), "prunes only")
    bench.clear()


def wide_table(bench: Bench, width: int, files: int) -> None:
    table = Table("s3://bench/t", columns=[(f"c{column}", "BIGINT") for column in range(width)])
    templates = [bench.scratch / f"{number}.json" for number in range(1000)]
    for number, path in enumerate(templates):
        path.write_text(json.dumps({name: number * 7 + at for at, (name, _) in enumerate(table.columns)}))
    bench.fill(table, range(files), templates=templates)
    with bench.without_latency():
        bench.shell(f"{table.refreshed()}; {ANALYZE}")
    # No file holds this value, though it lies within every chunk's bounds.
    query = partial(bench.shell, "SELECT count(c1) FROM t WHERE c0 = 3")
    bench.record(f"Plan and prune {files:,} files of {width} columns", "mct", median_of(5, query))
    bench.clear()


def run(bench: Bench) -> None:
    point_query(bench, 1_000_000 if bench.full else 100_000)
    for width in (2, 200):
        wide_table(bench, width, 100_000 if bench.full else 20_000)
