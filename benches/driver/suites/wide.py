"""Inputs of other shapes, and MaxCompute's published example of 300,000 ORC files."""

import gzip
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..bench import Bench, median_of
from ..table import Table
from .listing import REFRESH, SPLIT
from .tpcds import generate

SUM = "SELECT sum(id) FROM t"
PERIODS = """SELECT CASE WHEN ss_sold_time_sk <= 21600 THEN 1 WHEN ss_sold_time_sk <= 43200 THEN 2
    WHEN ss_sold_time_sk <= 64800 THEN 3 ELSE 4 END, count(*), sum(ss_ext_sales_price) FROM t GROUP BY 1"""


def store_sales(bench: Bench) -> None:
    files = 300_000 if bench.full else 30_000
    sales = next(table for table in generate(bench, "orc", "--doubles") if table.name == "store_sales")
    columns = [(name, "BIGINT" if kind == "INT" else kind) for name, kind in sales.columns]
    pieces = Table(str(bench.scratch / "pieces"), "orc", "pieces", columns, [("piece", "INT")])
    sample = "SELECT *, ss_ticket_number FROM store_sales WHERE ss_ticket_number <= 1000"
    bench.shell(f"{sales.plain()}; {pieces.plain()}; INSERT INTO pieces {sample}")
    table = Table("s3://bench/t", "orc", columns=columns)
    bench.fill(table, range(files), templates=sorted(Path(pieces.location).glob("piece=*/*.orc")))
    bench.shell(table.cached())
    for step, sql in (
        ("refresh", REFRESH),
        ("split", SPLIT),
        ("first row", "SELECT * FROM t LIMIT 1"),
        ("whole answer", PERIODS),
    ):
        bench.record(f"{files:,} ORC files of store_sales on slow S3: {step}", "mct", bench.shell(sql))


def catalogs(bench: Bench) -> None:
    bench.record("Start, and SELECT 1", "mct", median_of(5, partial(bench.shell, "SELECT 1")))
    table = Table("s3://bench/t")
    bench.fill(table, range(10))
    bench.shell(f"{table.refreshed()}; {replace(table, name='plain').plain()}")
    for name, sql in (("mct", SUM), ("mct, plain table", "SELECT sum(id) FROM plain")):
        bench.record("Read 10 files on slow S3", name, median_of(5, partial(bench.shell, sql)))
    with bench.peer("DataFusion", [table]) as peer:
        bench.record("Read 10 files on slow S3", "DataFusion tuned", bench.ask(peer, SUM))
    many = ";".join(replace(table, name=f"t{number}").plain() for number in range(10_000))
    bench.warehouse, local = "s3://bench/warehouse", bench.warehouse
    with bench.without_latency():
        bench.shell(f"{table.refreshed()}; {many}")
    for sql in (SUM, "SHOW TABLES", "SELECT count(*) FROM mct_tables()"):
        bench.record(f"Warehouse of 10,000 tables on slow S3: `{sql}`", "mct", bench.shell(sql, keep_rows=False))
    bench.warehouse = local


def lists(bench: Bench) -> None:
    for shape, naming, partitions, sql in (
        ("100,000 partitions", {"partitioned": 1}, [("day", "INT")], f"{SUM} WHERE day = 77"),
        ("100,000 keys of 800 bytes", "long", [], SPLIT),
    ):
        bench.clear()
        table = Table("s3://bench/t", partitions=partitions)
        bench.fill(table, range(100_000), naming)
        bench.record(f"{shape}: refresh", "mct", bench.shell(table.refreshed()))
        bench.record(f"{shape}: {'split' if sql == SPLIT else 'read one'}", "mct", bench.shell(sql))


def contents(bench: Bench) -> None:
    line = "".join(json.dumps({"id": n, "dt": {"a": [n, {"b": f"text {n}"}], "c": None}}) + "\n" for n in range(50_000))
    wide = "".join(",".join(str(row + column) for column in range(500)) + "\n" for row in range(1000))
    columns = [("id", "BIGINT"), *((f"c{column}", "BIGINT") for column in range(1, 500))]
    table = Table(str(bench.scratch / "t"), columns=columns[:1])
    for shape, content, shaped in (
        ("100 files of 3 MB, nested JSON", line.encode(), table),
        ("100 files of 3 MB, gzipped JSON", gzip.compress(line.encode()), table),
        ("100 files of 2 MB, 500 columns of text", wide.encode(), replace(table, format="csv", columns=columns)),
    ):
        bench.clear()
        (template := bench.scratch / "template").write_bytes(content)
        bench.fill(shaped, range(100), templates=[template])
        bench.shell(shaped.refreshed())
        bench.record(shape, "mct", median_of(3, partial(bench.shell, SUM)))
        if "gzip" not in shape:
            with bench.peer("DuckDB", [shaped]) as peer:
                bench.record(shape, "DuckDB", bench.ask(peer, SUM))
    bench.clear()
    bench.fill(table, range(10_000))
    bench.shell(table.refreshed())
    with bench.library() as library:
        bench.record("50 queries at once, 10,000 files each", "mct, library", bench.ask(library, SUM, companions=49))
    with Path(table.location, "large.json").open("w") as large:
        large.writelines([line] * (2_000_000_000 // len(line)))
    bench.shell(REFRESH)
    bench.record("A 2 GB file among 10,000 tiny ones", "mct", bench.shell(SUM))
    with bench.peer("DuckDB", [table]) as peer:
        bench.record("A 2 GB file among 10,000 tiny ones", "DuckDB", bench.ask(peer, SUM))
    for form in ("csv", "ndjson"):
        export = bench.shell(
            "SELECT value, value * 0.5, 'text' FROM range(10000000)", "--format", form, keep_rows=False
        )
        bench.record(f"Export ten million rows as {form}", "mct", export)


def run(bench: Bench) -> None:
    for part in (catalogs, lists, contents, store_sales):
        bench.clear()
        part(bench)
