"""What every kind of round shares: running queries, judging their answers and reporting mismatches."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random

import duckdb
import pyarrow

from .query import Answer, Query
from .shell import REFUSED_CORRELATION, Outcome, Shell
from .values import Column, Data

# The name of DuckDB's table.
TRUTH = "truth"
# A longer answer is slow to parse, so it is only compared with the shell's other answers, as text.
MAX_ROWS_FOR_DUCKDB = 5000
MAX_PRINTED_CHARACTERS = 600
MAX_DESCRIBED_ROWS = 3


class Round(ABC):
    max_printed_mismatches = 4

    def __init__(self, shell: Shell, seed: int, max_file_rows: int, counts: Counter[str]) -> None:
        self.shell = shell
        self.seed = seed
        self.max_file_rows = max_file_rows
        self.counts = counts
        self.rng = Random(seed)
        self.mismatches = 0
        self.duckdb = duckdb.connect(config={"threads": 1, "memory_limit": "1GB"})

    @abstractmethod
    def play(self) -> None:
        """Makes tables in the shell's folder, and checks queries on them."""

    def load_into_duckdb(self, rows: pyarrow.Table, name: str = TRUTH) -> None:
        self.duckdb.from_arrow(rows).create(name)

    def require(self, statements: Sequence[str], setup: Sequence[str] = ()) -> list[list[bytes]]:
        """Runs statements that must succeed. One that fails is reported, and gives no lines."""
        outputs = []
        for sql, outcome in zip(statements, self.shell.run(statements, setup), strict=True):
            if isinstance(outcome, str):
                self.report("a statement failed", sql, outcome, "success", setup)
            outputs.append([] if isinstance(outcome, str) else outcome)
        return outputs

    def check_scans(self, tables: Sequence[str], columns: list[Column], data: Data, setup: Sequence[str] = ()) -> None:
        """A full scan of each table must give the rows that were written, down to the sign of a zero."""
        scan = Query("SELECT * FROM @T t", [column.kind for column in columns])
        earlier_mismatches = self.mismatches
        first, *others = self.require([scan.sql(table) for table in tables], setup)
        if self.mismatches > earlier_mismatches:
            return
        got = scan.parse(first)
        written = scan.answer(zip(*(data[column.name] for column in columns), strict=True))
        if got != written:
            self.report("a full scan differs from what was written", scan.sql(tables[0]), got, written, setup)
            return
        for table, lines in zip(tables[1:], others, strict=True):
            if not are_equal(scan, lines, first):
                self.report("a full scan differs", scan.sql(table), scan.parse(lines), written, setup)

    def check_on_tables(self, queries: Iterable[Query], tables: Sequence[str], setup: Sequence[str]) -> None:
        self.check_variants([(query, [query.sql(table) for table in tables]) for query in queries], setup)

    def check_variants(self, cases: Sequence[tuple[Query, list[str]]], setup: Sequence[str] = ()) -> None:
        """Each query comes with statements that must all give its answer. At most one of them is reported."""
        outcomes = iter(self.shell.run([sql for _, variants in cases for sql in variants], setup))
        for query, variants in cases:
            self.counts["queries"] += len(variants)
            self._judge(query, [(sql, next(outcomes)) for sql in variants], setup)

    def _judge(self, query: Query, runs: list[tuple[str, Outcome]], setup: Sequence[str]) -> None:
        """DuckDB is the reference for the first run, and that run is for the others."""
        (first_sql, first), *others = runs
        if isinstance(first, str):
            if query.may_be_refused and REFUSED_CORRELATION.search(first):
                self.counts["correlations refused"] += 1
            # Both may refuse a query, as when a literal is out of range.
            elif self._ask_duckdb(query) is not None:
                self.report("a query failed", first_sql, first, "rows", setup)
            return
        if len(first) <= MAX_ROWS_FOR_DUCKDB and (truth := self._ask_duckdb(query)) is not None:
            self.counts["against DuckDB"] += 1
            got = query.parse(first)
            if got != truth and self._is_confirmed(query, truth):
                self.report("mct disagrees with DuckDB", first_sql, got, truth, setup)
                return
        for sql, outcome in others:
            if isinstance(outcome, str):
                self.report("a query failed", sql, outcome, "rows", setup)
                return
            if not are_equal(query, outcome, first):
                self.report("mct disagrees with itself", sql, query.parse(outcome), query.parse(first), setup)
                return

    def _ask_duckdb(self, query: Query) -> Answer | None:
        try:
            return query.answer(self.duckdb.execute(query.sql(TRUTH)).fetchall())
        except duckdb.Error:
            self.counts["refused by DuckDB"] += 1
            return None

    def _is_confirmed(self, query: Query, truth: Answer) -> bool:
        """DuckDB's optimizer has faults too, so an answer that changes without it is no evidence."""
        self.duckdb.execute("PRAGMA disable_optimizer")
        unoptimized = self._ask_duckdb(query)
        self.duckdb.execute("PRAGMA enable_optimizer")
        if unoptimized is None or unoptimized == truth:
            return True
        self.counts["where DuckDB disagrees with itself"] += 1
        return False

    def report(self, what: str, sql: str, got: Answer | str, expected: Answer | str, setup: Sequence[str] = ()) -> None:
        """Saves a script that shows the mismatch, and prints the round's first few."""
        details = [f"got      {describe(got, expected)}", f"expected {describe(expected, got)}"]
        self.save(what, details, sql, setup)
        if self.mismatches <= self.max_printed_mismatches:
            print(f"seed {self.seed} #{self.mismatches}: {what}")
            for line in [repr(sql), *details]:
                print(f"  {line[:MAX_PRINTED_CHARACTERS]}", flush=True)

    def save(self, what: str, details: Sequence[str], sql: str, setup: Sequence[str]) -> None:
        self.mismatches += 1
        comments = [f"-- {line}\n" for line in [what, *details]]
        statements = [f"{statement};\n" for statement in [*self.shell.settings, *setup, sql]]
        script = self.shell.folder / f"mismatch-{self.mismatches}.sql"
        script.write_text("".join(comments + statements), encoding="utf-8")


def are_equal(query: Query, lines: list[bytes], other_lines: list[bytes]) -> bool:
    """Compares two of the shell's outputs, and parses them only if their text can't decide."""
    if lines == other_lines or (not query.is_ordered and sorted(lines) == sorted(other_lines)):
        return True
    return query.merges_zeros and query.parse(lines) == query.parse(other_lines)


def describe(answer: Answer | str, other: Answer | str) -> str:
    """One line: an error, or the number of rows and some that the other answer lacks."""
    if isinstance(answer, str):
        return " ".join(answer.split())
    surplus = answer if isinstance(other, str) else answer - other
    return f"{answer.total()} rows, with {list(surplus)[:MAX_DESCRIBED_ROWS]}"
