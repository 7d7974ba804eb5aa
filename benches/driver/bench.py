"""What the suites share: the store, the ways to run an engine, and the results."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from .process import FailedError, Process
from .report import Result
from .table import Table

Rows = list[list[Any]]


@dataclass
class Run:
    seconds: float
    requests: int
    peak_bytes: int
    rows: Rows = field(default_factory=list)


def same_value(left: Any, right: Any) -> bool:
    try:
        # Engines keep different numbers of digits when they divide decimals.
        return math.isclose(float(left), float(right), rel_tol=1e-6, abs_tol=2e-4) or str(left) == str(right)
    except (TypeError, ValueError):
        return bool(left == right)


def same_rows(left: Rows, right: Rows) -> bool:
    """In any order."""
    unmatched = list(right)
    for row in left:
        equal = (other for other in unmatched if len(row) == len(other) and all(map(same_value, row, other)))
        if (match := next(equal, None)) is None:
            return False
        unmatched.remove(match)
    return not unmatched


class Bench:
    def __init__(self, binaries: Path, scratch: Path, options: argparse.Namespace) -> None:
        self.binaries, self.scratch, self.options = binaries, scratch, options
        self.full: bool = options.full
        self.results: list[Result] = []
        self.answers: dict[str, Rows] = {}
        self.store = Process([binaries / "mct-bench", "store"], {})
        # Nothing else is inherited, so that no engine finds real credentials or a proxy.
        self.environment = self.store.ask(variables=None) | {
            "AWS_REGION": "us-east-1",
            "HOME": str(scratch),
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        self.warehouse = str(scratch / "warehouse")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.__exit__()

    def fill(self, table: Table, numbers: range, naming: Any = "random", templates: Sequence[Path] = ()) -> None:
        order = {"location": table.location, "naming": naming, "numbers": (numbers.start, numbers.stop)}
        self.store.ask(fill=order | {"suffix": f".{table.format}", "templates": list(map(str, templates))})

    def clear(self) -> None:
        self.store.ask(remove="s3://bench/")
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()

    @contextmanager
    def without_latency(self) -> Iterator[None]:
        self.store.ask(slow=False)
        yield
        self.store.ask(slow=True)

    def take_requests(self) -> int:
        return sum(self.store.ask(requests=None).values())

    def shell(self, sql: str, *flags: str, warehouse: str = "", keep_rows: bool = True) -> Run:
        """A new process of the shell, timed from its start to its exit."""
        script, output = self.scratch / "script.sql", self.scratch / "output"
        script.write_text(sql)
        flags = flags if "--format" in flags else (*flags, "--format", "ndjson")
        command = [str(self.binaries / "mct"), "--warehouse", warehouse or self.warehouse, "-f", str(script), *flags]
        self.take_requests()
        with output.open("w") as stdout, (self.scratch / "errors").open("w+") as stderr:
            began = time.perf_counter()
            child = subprocess.Popen(command, env=self.environment, stdout=stdout, stderr=stderr)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
            if child.returncode:
                stderr.seek(0)
                raise FailedError(stderr.read())
        lines = output.read_text().splitlines() if keep_rows else []
        rows = [[value for _, value in json.loads(line, object_pairs_hook=list)] for line in lines]
        return Run(seconds, self.take_requests(), usage.ru_maxrss * 1024, rows)

    def library(self, warehouse: str = "") -> Process:
        return Process([self.binaries / "mct-bench", "session", warehouse or self.warehouse], self.environment)

    def stock(self, tables: Sequence[Table]) -> Process:
        """DataFusion's own ListingTable, in the same build as the library."""
        session = Process([self.binaries / "mct-bench", "session"], self.environment)
        for table in tables:
            session.ask(sql=table.listing_table())
        return session

    def peer(self, engine: str, tables: Sequence[Table] = (), tuned: bool = True) -> Process:
        """Its first question is charged with declaring the tables, and not with starting Python."""
        setup = json.dumps({"engine": engine, "tuned": tuned, "tables": list(map(asdict, tables))})
        return Process([sys.executable, "-m", "driver.peers", setup], self.environment)

    def make(self, maker: str, *arguments: object) -> None:
        """Runs a function of `makers` in another process, since a child's peak memory starts at its parent's."""
        subprocess.run([sys.executable, "-m", "driver.makers", maker, *map(str, arguments)], check=True)

    def ask(self, engine: Process, sql: str, **more: Any) -> Run:
        self.take_requests()
        answer = engine.ask(sql=sql, **more)
        return Run(answer["seconds"], self.take_requests(), engine.peak_bytes(), answer["rows"])

    def record(self, work: str, engine: str, run: Run, note: str = "") -> None:
        """Fails if the rows differ from those that another engine gave for this work."""
        if run.rows and not same_rows(self.answers.setdefault(work, run.rows), run.rows):
            raise FailedError(f"{work}: {engine} answered {run.rows[:3]}, not {self.answers[work][:3]}")
        self.results.append(Result(work, engine, run.seconds, run.requests, run.peak_bytes, note))
        print(self.results[-1].line(), flush=True)


def median_of(times: int, once: Callable[[], Run]) -> Run:
    return sorted((once() for _ in range(times)), key=lambda run: run.seconds)[times // 2]
