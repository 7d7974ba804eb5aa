"""Reading every one of many tiny files, before and after `rewrite_data_files`."""

from functools import partial

from ..bench import Bench, median_of
from ..table import Table

QUERY = "SELECT count(*), sum(id) FROM t"
FEW = 500
PEERS = {"json": ["DataFusion", "DuckDB", "Polars"], "parquet": ["DataFusion", "DuckDB", "Polars"], "orc": ["pyarrow"]}


def compare(bench: Bench, table: Table, files: int, where: str) -> None:
    work = f"Scan {files:,} {table.format} files, {where}"
    bench.make("templates", bench.scratch)
    bench.fill(table, range(files), templates=sorted(bench.scratch.glob(f"*.{table.format}")))
    bench.shell(table.refreshed())
    bench.record(work, "mct", median_of(3, partial(bench.shell, QUERY)))
    with bench.library() as library:
        bench.record(work, "mct, library", bench.ask(library, QUERY))
    for engine in PEERS[table.format]:
        with bench.peer(engine, [table]) as peer:
            bench.record(work, f"{engine} tuned", bench.ask(peer, QUERY))
            bench.record(work, f"{engine} tuned, warm", bench.ask(peer, QUERY))
        # At their defaults, peers take minutes over many files on slow S3.
        if where == "disk" or files == FEW or (bench.full and (engine, table.format) == ("DataFusion", "json")):
            with bench.peer(engine, [table], tuned=False) as peer:
                bench.record(work, engine, bench.ask(peer, QUERY))
    rewrite = bench.shell("CALL system.rewrite_data_files('t')", keep_rows=False)
    bench.record(
        work, "mct, compacted", median_of(3, partial(bench.shell, QUERY)), f"took {rewrite.seconds:.1f} s to compact"
    )
    bench.clear()


def run(bench: Bench) -> None:
    for form in ("json", "parquet"):
        for files in (FEW, 20_000 if bench.full else 5_000):
            compare(bench, Table("s3://bench/t", form), files, "slow S3")
    for form in PEERS:
        compare(bench, Table(str(bench.scratch / "t"), form), 100_000 if bench.full else 10_000, "disk")
