"""The 99 queries of TPC-DS, with DuckDB's texts and answers. These are not audited TPC results."""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ..bench import Bench, Rows, Run, same_rows
from ..process import FailedError, Process
from ..table import Table
from .cluster import workers

SHARING = [1, 2, 4, 11, 14, 23, 24, 27, 30, 31, 36, 39, 47, 57, 59, 64, 74, 75, 81, 95]
HIVE_RULE = (
    "SET hive.optimize.cte.materialize.full.aggregate.only = false; SET hive.optimize.cte.materialize.threshold ="
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tpcds")
    group.add_argument("--scale", type=float, default=1)
    group.add_argument("--format", choices=["parquet", "orc"], default="parquet")
    group.add_argument("--partitioned", action="store_true", help="a folder for each day of the fact tables")
    group.add_argument("--s3", action="store_true", help="read from slow S3")
    group.add_argument("--queries", type=int, nargs="+", default=range(1, 100))


def generate(bench: Bench, form: str, *flags: str) -> list[Table]:
    folder = bench.scratch / form
    command = [
        str(bench.binaries / "mct-bench"),
        "tpcds",
        str(folder),
        f"--scale={bench.options.scale}",
        f"--format={form}",
    ]
    tables = map(json.loads, subprocess.check_output([*command, *flags]).splitlines())
    return [Table(str(folder / fields["name"]), form, **fields) for fields in tables]


def uploaded(bench: Bench, tables: list[Table]) -> list[Table]:
    moved = [replace(table, location=f"s3://bench/{table.format}/{table.name}") for table in tables]
    for table, target in zip(tables, moved, strict=True):
        bench.store.ask(upload={"folder": table.location, "location": target.location})
    return moved


class Queries:
    def __init__(self, bench: Bench, tables: list[Table], title: str) -> None:
        self.bench, self.title = bench, title
        with bench.peer("tpcds") as source:
            texts = dict(source.ask(sql="FROM tpcds_queries()")["rows"])
        self.texts: dict[int, str] = {number: texts[number] for number in bench.options.queries}
        with bench.peer("DuckDB", tables) as duckdb:
            self.answers: dict[int, Rows] = {number: duckdb.ask(sql=sql)["rows"] for number, sql in self.texts.items()}

    def time(self, engines: dict[str, Callable[[str], Run]], repeats: bool = False) -> dict[str, dict[int, Run]]:
        """Engines take turns. With `repeats`, each keeps its best of five turns, or as many as fill a second."""
        times: dict[str, dict[int, Run]] = {name: {} for name in engines}
        for number, sql in self.texts.items():
            turns, spent = 0, 0.0
            while turns == 0 or (repeats and (turns < 5 or spent < 1)):
                turns += 1
                for name, ask in engines.items():
                    run = ask(sql)
                    if not same_rows(run.rows, self.answers[number]):
                        raise FailedError(f"query {number}: {name} gave {run.rows[:2]}, not {self.answers[number][:2]}")
                    times[name][number] = min(run, times[name].get(number, run), key=lambda run: run.seconds)
                    spent += run.seconds
        for numbers, which in ((list(self.texts), "queries"), (SHARING, "queries that reuse a CTE")):
            for name, runs in times.items():
                if chosen := [runs[number] for number in numbers if number in runs]:
                    seconds, requests = sum(run.seconds for run in chosen), sum(run.requests for run in chosen)
                    total = Run(seconds, requests, max(run.peak_bytes for run in chosen))
                    self.bench.record(f"{self.title}, {len(chosen)} {which}", name, total)
        return times


def print_each(times: dict[str, dict[int, Run]]) -> None:
    print("| Query |", " | ".join(times), "|")
    for number in next(iter(times.values())):
        print(f"| {number} |", " | ".join(f"{runs[number].seconds:.4f}" for runs in times.values()), "|")


@contextmanager
def asking(bench: Bench, engines: dict[str, Process]) -> Iterator[dict[str, Callable[[str], Run]]]:
    with ExitStack() as stack:
        yield {name: partial(bench.ask, stack.enter_context(engine)) for name, engine in engines.items()}


def run(bench: Bench) -> None:
    options = bench.options
    flags = ["--partitioned"] * options.partitioned + ["--doubles"] * (options.format == "orc")
    theirs = generate(bench, "parquet", *flags)
    ours = generate(bench, "orc", *flags) if options.format == "orc" else theirs
    layout = f"{'partitioned ' * options.partitioned}{options.format} on {'slow S3' if options.s3 else 'disk'}"
    queries = Queries(bench, theirs, f"TPC-DS SF{options.scale:g}, {layout}")
    if options.s3:
        theirs, ours = uploaded(bench, theirs), uploaded(bench, ours)
    bench.shell(";".join(f"{table.refreshed()}; ANALYZE TABLE {table.name} COMPUTE STATISTICS" for table in ours))

    stock = bench.peer("DataFusion", theirs) if options.s3 else bench.stock(theirs)
    engines = {"mct, library": bench.library(), "DataFusion": stock, "DuckDB": bench.peer("DuckDB", theirs)}
    with asking(bench, engines) as ask:
        print_each(queries.time(ask, repeats=not (options.s3 or options.partitioned)))
    if options.partitioned:
        bench.shell(";".join(f"CALL system.rewrite_data_files('{table.name}')" for table in ours))
        with asking(bench, {"mct, library, compacted": bench.library()}) as ask:
            queries.time(ask)
    if not options.s3:
        with workers(bench, 3) as addresses:
            ways: dict[str, Callable[[str], Run]] = {
                "mct": bench.shell,
                "mct, CTEs inlined": lambda sql: bench.shell(f"{HIVE_RULE} -1; {sql}"),
                "mct, CTEs materialized": lambda sql: bench.shell(f"{HIVE_RULE} 1; {sql}"),
                "mct, 3 workers": lambda sql: bench.shell(sql, "--workers", addresses),
            }
            queries.time(ways)


def run_partitioned_on_s3(bench: Bench) -> None:
    bench.options = argparse.Namespace(**vars(bench.options) | {"partitioned": True, "s3": True})
    run(bench)
