"""The ways to run a query, and the rules by which one run's outcome is held against another's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import duckdb

from ..query import Answer
from ..shell import REFUSED_CORRELATION, Shell
from . import answers, differences
from .tree import Node

# An answer, or an error.
Result = Answer | str

PHYSICAL_OPTIMIZATIONS = (
    "enable_distinct_aggregation_soft_limit",
    "enable_dynamic_filter_pushdown",
    "enable_round_robin_repartition",
    "enable_sort_pushdown",
    "enable_topk_aggregation",
    "enable_topk_repartition",
    "enable_window_limits",
    "join_reordering",
)
OPTIMIZERS_OFF = (
    "SET datafusion.optimizer.max_passes = 0",
    "SET datafusion.execution.target_partitions = 1",
    *(f"SET datafusion.optimizer.{name} = false" for name in PHYSICAL_OPTIMIZATIONS),
)
# What only the optimizer makes executable. Trying these would be slow, because an error ends the shell's session.
NEEDS_OPTIMIZER = re.compile(
    r"coalesce|AS TIMESTAMP|JOIN UNNEST|SELECT DISTINCT|(UNION|EXCEPT|INTERSECT) \("
    r"|(EXISTS|IN|ANY|[<=>] ALL) \(+(SELECT|WITH)"
)
OVERFLOW = re.compile(r"overflow|out of range", re.IGNORECASE)
PANIC = re.compile(r"panicked at \S*/(\S+):")
SIGNATURE_WORDS = 9


@dataclass(frozen=True)
class Mct:
    """The shell, on the tables whose names start so."""

    shell: Shell
    tables: str
    setup: Sequence[str]

    def sql(self, query: Node) -> str:
        return query.sql().replace("@T", self.tables)

    def run(self, queries: Sequence[Node]) -> list[Result]:
        outcomes = self.shell.run([self.sql(query) for query in queries], self.setup)
        return [
            outcome if isinstance(outcome, str) else answers.parse(outcome, query.is_ordered)
            for query, outcome in zip(queries, outcomes, strict=True)
        ]


class DuckDb:
    """DuckDB, on the tables whose names start so, which the statements make."""

    def __init__(self, tables: str, setup: Sequence[str]) -> None:
        self.tables = tables
        self.setup = setup
        self.connection = self._connect()

    def _connect(self) -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB"})
        connection.execute(";".join([differences.NULL_ORDER, "SET order_by_non_integer_literal = true", *self.setup]))
        return connection

    def sql(self, query: Node) -> str:
        return query.sql(for_duckdb=True).replace("@T", self.tables)

    def ask(self, query: Node) -> Result:
        try:
            return answers.answer(self.connection.execute(self.sql(query)).fetchall(), query.is_ordered)
        except (duckdb.InternalException, duckdb.FatalException) as error:
            self.connection = self._connect()
            return str(error)
        except duckdb.Error as error:
            return str(error)

    def confirms(self, query: Node, truth: Result) -> bool:
        """DuckDB's optimizer has faults too, so an answer that changes without it is no evidence."""
        self.connection.execute("PRAGMA disable_optimizer")
        unoptimized = self.ask(query)
        self.connection.execute("PRAGMA enable_optimizer")
        return isinstance(unoptimized, str) or unoptimized == truth


def needs_optimizer(query: Node) -> bool:
    return any(node.is_correlated for node in query.walk()) or bool(NEEDS_OPTIMIZER.search(query.sql()))


def excuse(query: Node, error: str) -> str | None:
    """Why the query may fail so, as the totals put it."""
    if REFUSED_CORRELATION.search(error) and any(node.is_correlated for node in query.walk()):
        return "correlations refused"
    if OVERFLOW.search(error) and any(node.may_overflow for node in query.walk()):
        return "overflows refused"
    if any(says in error and has in query.sql() for says, has in differences.REFUSALS):
        return "others refused"
    return None


def symptom(query: Node, got: Result, expected: Result) -> str | None:
    """What is wrong, if anything, in words that stay the same as the query shrinks."""
    if isinstance(expected, str) or got == expected:
        return None
    if not isinstance(got, str):
        return "a wrong answer"
    if excuse(query, got):
        return None
    if panic := PANIC.search(got):
        return f"an error: a panic at {panic[1]}"
    cause = got.rpartition("caused by")[2]
    words = [
        word for word in re.sub(r"^exit 1: |line \d+, column \d+: ", "", cause).split() if word.strip(":").isalpha()
    ]
    return "an error: " + " ".join(words[:SIGNATURE_WORDS])
