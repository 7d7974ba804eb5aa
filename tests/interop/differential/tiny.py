"""The columns of the tiny tables, and simple expressions on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from .kinds import BIGINT, DOUBLE, Kind, literal
from .query import COMPARISONS, Query, maybe_not, total_order
from .values import NEGATIVE_NAN, Column

INTEGERS = [-2, 0, 1, 2, 2, 3, 6]
# Sums of these are exact, so they don't depend on the order of the rows.
DOUBLES = [-math.inf, -1.5, -0.0, 0.0, 1.5, 2.0, math.inf, math.nan, NEGATIVE_NAN]
COLUMNS = [Column(name, BIGINT, INTEGERS) for name in "abc"] + [Column(name, DOUBLE, DOUBLES) for name in "xy"]


@dataclass(frozen=True)
class Scope:
    """The columns that an expression may use."""

    integers: Sequence[str]
    doubles: Sequence[str]

    @staticmethod
    def of(qualifier: str) -> "Scope":
        """All of a table's columns. The qualifier is empty, or an alias and a dot."""
        return Scope([qualifier + name for name in "abc"], [qualifier + name for name in "xy"])


UNQUALIFIED = Scope.of("")


def tiny_query(template: str, kinds: Sequence[Kind]) -> Query:
    """Nearly every such query groups or sorts, after which either zero may stand for both."""
    return Query(template, kinds, merges_zeros=True)


@dataclass(frozen=True)
class Expressions:
    rng: Random
    table_count: int

    def table(self) -> str:
        return f"@T{self.rng.randrange(self.table_count)}"

    def kind(self) -> Kind:
        return self.rng.choice([BIGINT, BIGINT, BIGINT, DOUBLE])

    def column(self, scope: Scope, kind: Kind) -> str:
        return self.rng.choice(scope.integers if kind == BIGINT else scope.doubles)

    def constant(self, kind: Kind) -> str:
        if self.rng.random() < 0.12:
            return literal(kind, None)
        if kind == BIGINT:
            return literal(kind, self.rng.choice(INTEGERS))
        value = self.rng.choice(DOUBLES)
        return f"(-{literal(kind, value)})" if value is NEGATIVE_NAN else literal(kind, value)

    def computed(self, scope: Scope, kind: Kind) -> str:
        """Some of these can be NULL where their column is not, and some the reverse."""
        column = self.column(scope, kind)
        forms = [f"({column} + 1)", f"(-{column})", f"coalesce({column}, {self.constant(kind)})"]
        if kind == BIGINT:
            forms += [f"({column} % 2)", f"nullif({column}, 2)", f"({column} + {self.column(scope, kind)})"]
        return self.rng.choice(forms)

    def operand(self, scope: Scope, kind: Kind) -> str:
        return self.rng.choice([self.column(scope, kind)] * 4 + [self.computed(scope, kind), self.constant(kind)])

    def test(self, scope: Scope) -> str:
        rng = self.rng
        kind = self.kind()
        column = self.column(scope, kind)
        forms = [f"{column} {rng.choice(COMPARISONS)} {self.constant(kind)}"] * 3 + [
            f"{column} {rng.choice(COMPARISONS)} {self.column(scope, kind)}",
            f"{column} IS {maybe_not(rng)}NULL",
            f"{column} IS NOT NULL",
        ]
        return rng.choice(forms)

    def never_true(self, scope: Scope) -> str:
        """The optimizer can see through some of these, and only the data rules out others."""
        column = self.column(scope, BIGINT)
        forms = [
            "false",
            "1 = 0",
            f"{column} > 100",
            f"({column} = 1 AND {column} = 2)",
            f"({column} < 1 AND {column} > 2)",
            f"({column} IS NULL AND {column} = 2)",
        ]
        return self.rng.choice(forms)

    def filters(self, scope: Scope) -> list[str]:
        """No condition or one, for `where`."""
        return self.rng.choice([[]] * 5 + [[self.test(scope)]] * 4 + [[self.never_true(scope)]])

    def filtered_table(self) -> str:
        return self.table() + where(self.filters(UNQUALIFIED))

    def top(self, query: Query, names: Sequence[str]) -> Query:
        """Sorts a query by all of its columns, which have these names, and usually takes its first rows."""
        limit = self.rng.choice(["", " LIMIT 1", " LIMIT 3", " LIMIT 5", " LIMIT 20", " LIMIT 3 OFFSET 2"])
        template = f"{query.template} ORDER BY {total_order(self.rng, names)}{limit}"
        return replace(query, template=template, is_ordered=True)


def where(conditions: Sequence[str]) -> str:
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
