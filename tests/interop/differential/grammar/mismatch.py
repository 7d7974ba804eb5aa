"""A query on which two runs disagree, and its reduction to a small script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..values import Data
from .judges import DuckDb, Mct, Result, symptom
from .schema import COLUMNS, ID, exact_literal
from .shrink import shrink
from .tree import Node

# The start of the names of tables that a script makes from literals.
INLINE = "t"
# The first takes a whole table, as most errors need no rows.
ROWS_PER_CUT = (100, 4, 1)


def create_inline(number: int, data: Data) -> str:
    """A statement for either engine."""
    columns = [column for column in COLUMNS if column.name in data]
    rows = list(zip(*(data[column.name] for column in columns), strict=True))
    selects = [
        ", ".join(exact_literal(column.kind, value) for column, value in zip(columns, row, strict=True))
        for row in rows or [tuple(None for _ in columns)]
    ]
    values = f"(VALUES {', '.join(f'({row})' for row in selects)}) v({', '.join(column.name for column in columns)})"
    return f"CREATE TEMPORARY TABLE {INLINE}{number} AS SELECT * FROM {values}{'' if rows else ' WHERE false'}"


def create_all(tables: dict[int, Data]) -> list[str]:
    return [create_inline(number, data) for number, data in tables.items()]


@dataclass(frozen=True)
class Mismatch:
    query: Node
    symptom: str
    subject: Mct
    duckdb: DuckDb
    # Another way to run the shell that gives the expected answer. Without one, DuckDB gives it.
    reference: Mct | None = None

    def results(self) -> tuple[Result, Result]:
        """What the subject gives, and what was expected."""
        expected = self.reference.run([self.query])[0] if self.reference else self.duckdb.ask(self.query)
        return self.subject.run([self.query])[0], expected

    def find_failing(self, queries: Sequence[Node]) -> Node | None:
        truths = {query: self.duckdb.ask(query) for query in queries}
        valid = [query for query in queries if not isinstance(truths[query], str)]
        expected = self.reference.run(valid) if self.reference else [truths[query] for query in valid]
        for query, got, wanted in zip(valid, self.subject.run(valid), expected, strict=True):
            if symptom(query, got, wanted) == self.symptom and (self.reference or self.duckdb.confirms(query, wanted)):
                return query
        return None

    def reduced(self, tables: Sequence[Data]) -> "Mismatch":
        """Has a smaller query. If the fault doesn't need stored files, its setup makes the few rows that it needs."""
        smaller = replace(self, query=shrink(self.query, self.find_failing))
        sql = smaller.query.sql()
        words = {ID.name, *re.findall(r"\w+", sql)}
        used = {
            number: {name: values for name, values in data.items() if name in words}
            for number, data in enumerate(tables)
            if f"@T{number}" in sql
        }
        best = smaller._on_inline(used)
        if best is None:
            return smaller
        for number in used:
            for size in ROWS_PER_CUT:
                for start in reversed(range(0, len(used[number][ID.name]), size)):
                    fewer = {name: values[:start] + values[start + size :] for name, values in used[number].items()}
                    if found := smaller._on_inline(used | {number: fewer}):
                        best = found
                        used[number] = fewer
        return best

    def _on_inline(self, tables: dict[int, Data]) -> "Mismatch | None":
        """The same mismatch on these rows, if it shows there."""
        creates = create_all(tables)

        def moved(mct: Mct) -> Mct:
            return Mct(mct.shell, INLINE, [*(sql for sql in mct.setup if sql.startswith("SET")), *creates])

        reference = self.reference and moved(self.reference)
        inline = replace(self, subject=moved(self.subject), duckdb=DuckDb(INLINE, creates), reference=reference)
        return inline if inline.find_failing([self.query]) else None
