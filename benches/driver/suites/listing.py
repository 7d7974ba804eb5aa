"""Refreshing and splitting, with MaxCompute's published table of 100 to ten million JSON files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..bench import Bench, median_of
from ..table import Table
from .cluster import plan_size

TABLE = Table("s3://bench/t")
REFRESH = "ALTER TABLE t REFRESH METADATA"
SPLIT = "SELECT count(*) FROM mct_files('t') WHERE size > 0 AND octet_length(key) > 0 AND octet_length(etag) > 0"
SIZES = [100, 1_000, 10_000, 100_000, 330_000, 1_000_000, 3_300_000, 10_000_000]
NAMINGS = {"counter": "counter", "partitioned": {"partitioned": 1000}} | {
    name: name for name in ("timestamp", "chinese", "base64")
}


def cache_bytes(bench: Bench) -> int:
    return sum(path.stat().st_size for path in Path(bench.warehouse).rglob("*") if path.is_file())


def peers(bench: Bench, files: int) -> None:
    with bench.peer("DataFusion", [TABLE]) as peer:
        bench.record(f"Refresh {files:,} files", "DataFusion", bench.ask(peer, "SELECT * FROM t", plan_only=True))
        warm = median_of(3, partial(bench.ask, peer, "SELECT * FROM t", plan_only=True))
        bench.record(f"Split {files:,} files", "DataFusion tuned, warm", warm)
    delta = Table(str(bench.scratch / "delta"))
    bench.make("delta_list", delta.location, files)
    runs = []
    for _ in range(3):
        with bench.peer("delta-rs", [delta]) as peer:
            runs.append(bench.ask(peer, ""))
    bench.record(f"Split {files:,} files", "delta-rs", median_of(3, runs.pop))


def more_of_one_size(bench: Bench, files: int) -> None:
    remote = "s3://bench/warehouse"
    bench.record(f"Refresh {files:,} files", "mct, warehouse on S3", bench.shell(TABLE.refreshed(), warehouse=remote))
    bench.record(f"Split {files:,} files", "mct, warehouse on S3", bench.shell(SPLIT, warehouse=remote))
    before = cache_bytes(bench)
    bench.fill(TABLE, range(files, files + 100))
    run = bench.shell(REFRESH)
    bench.record(
        f"Add 100 files to {files:,}", "mct", run, f"writes {cache_bytes(bench) / before - 1:.2%} of the cache"
    )


def run(bench: Bench) -> None:
    compared = 1_000_000 if bench.full else 100_000
    for files in SIZES if bench.full else SIZES[:4]:
        bench.fill(TABLE, range(files))
        bench.shell(f"{TABLE.cached()}; {replace(TABLE, name='plain').plain()}")
        bench.record(f"Refresh {files:,} files", "mct", bench.shell(REFRESH))
        bench.record(f"Split {files:,} files", "mct", median_of(3, partial(bench.shell, SPLIT)))
        first = median_of(5, partial(bench.shell, "SELECT dt FROM t LIMIT 1"))
        bench.record(f"First row of {files:,} files", "mct", first)
        if files <= compared:
            bench.record(
                f"First row of {files:,} files", "mct, plain table", bench.shell("SELECT dt FROM plain LIMIT 1")
            )
        if files <= 100_000:
            bench.record(f"Whole answer from {files:,} files", "mct", bench.shell("SELECT sum(id) FROM t"))
        if files == SIZES[-1]:
            plan_size(bench, files)
        if files == compared:
            peers(bench, files)
            more_of_one_size(bench, files)
        bench.clear()
    for name, naming in NAMINGS.items():
        table = replace(TABLE, partitions=[("day", "INT")] if name == "partitioned" else [])
        bench.fill(table, range(compared), naming)
        bench.shell(table.cached())
        bench.record(f"Refresh {compared:,} files, {name} names", "mct", bench.shell(REFRESH))
        bench.clear()
