"""Large files, which stock DataFusion reads well already, and partitioned writes."""

from dataclasses import replace

from ..bench import Bench, Run
from ..process import Process
from ..table import Table

COLUMNS = [("id", "BIGINT"), ("amount", "DOUBLE"), ("name", "STRING"), ("kind", "INT")]
ROWS = (
    "SELECT value AS id, value * 0.37 AS amount, md5(CAST(value AS VARCHAR)) AS name, CAST(value % 100 AS INT) AS kind"
)
QUERY = "SELECT sum(id), sum(amount), max(name), sum(kind) FROM t"


def fastest(bench: Bench, engines: dict[str, tuple[Process, str]], work: str) -> None:
    """The best of seven, taken in turns so that drift falls on both."""
    runs: dict[str, list[Run]] = {name: [] for name in engines}
    for attempt in range(7):
        for name, (engine, sql) in engines.items():
            runs[name].append(bench.ask(engine, sql.replace("$N", str(attempt))))
    for name, times in runs.items():
        bench.record(work, name, min(times, key=lambda run: run.seconds))


def run(bench: Bench) -> None:
    rows = 10_000_000 if bench.full else 2_000_000
    for form in ("json", "csv", "parquet"):
        bench.clear()
        table = Table(str(bench.scratch / "t"), form, columns=COLUMNS)
        bench.shell(f"{replace(table, name='w').plain()}; INSERT INTO w {ROWS} FROM range({rows}); {table.refreshed()}")
        with bench.library() as library, bench.stock([table]) as stock:
            fastest(
                bench, {"mct, library": (library, QUERY), "DataFusion": (stock, QUERY)}, f"Read {rows:,} rows of {form}"
            )

    target = Table(str(bench.scratch / "ours"), "parquet", "p", COLUMNS[:3], COLUMNS[3:])
    bench.shell(target.plain())
    copy = f"COPY t TO '{bench.scratch}/theirs$N/' STORED AS PARQUET PARTITIONED BY (kind)"
    with bench.library() as library, bench.stock([table]) as stock:
        insert = "INSERT INTO p SELECT * FROM t; SELECT 1 WHERE false"
        fastest(
            bench,
            {"mct, library": (library, insert), "DataFusion": (stock, copy)},
            f"Write {rows:,} rows to 100 partitions",
        )
