"""A cache after a month of 200 commits a day, on a simulated clock and with default settings."""

from functools import partial

from ..bench import Bench, median_of
from ..table import Table
from .listing import SPLIT

WAREHOUSE = "s3://bench/warehouse"
COMMITS_A_DAY, FILES_A_COMMIT = 200, 5


def measure(bench: Bench, files: int, age: str) -> None:
    megabytes = bench.store.ask(size=WAREHOUSE)["bytes"] / 1e6
    for work, sql in (("Open", "EXPLAIN SELECT * FROM t"), ("Open and split", SPLIT)):
        run = median_of(5, partial(bench.shell, sql, warehouse=WAREHOUSE, keep_rows=False))
        bench.record(
            f"{work} a cache of {files:,} files on slow S3", f"mct, {age}", run, f"{megabytes:.0f} MB of metadata"
        )


def run(bench: Bench) -> None:
    table, files = Table("s3://bench/t", partitions=[("day", "INT")]), 1_000_000 if bench.full else 100_000
    each_day = COMMITS_A_DAY * FILES_A_COMMIT
    naming = {"partitioned": each_day}
    bench.fill(table, range(files), naming)
    bench.shell(table.refreshed(), warehouse=WAREHOUSE)
    measure(bench, files, "fresh")
    with bench.library(WAREHOUSE) as library:
        for day in range(30):
            with bench.without_latency():
                for first in range(files + day * each_day, files + (day + 1) * each_day, FILES_A_COMMIT):
                    bench.fill(table, range(first, first + FILES_A_COMMIT), naming)
                    refresh = f"ALTER TABLE t REFRESH METADATA PARTITION (day = {first // each_day})"
                    library.ask(sql=refresh, advance=86_400 // COMMITS_A_DAY)
            if day % 10 == 9:
                measure(bench, files, f"after {day + 1} days")
