"""IN, ANY, ALL, EXISTS and scalar subqueries, in each place where NULL must be told from false.

The outer table is `o` and the inner one is `i`, unless neither has an alias.
"""

from dataclasses import replace

from .kinds import BIGINT, BOOLEAN, DOUBLE, Kind
from .query import COMPARISONS, Query, maybe_not
from .tiny import UNQUALIFIED, Expressions, Scope, tiny_query, where

OUTER = Scope.of("o.")
INNER = Scope.of("i.")
# What a HAVING clause sees. A subquery there is correlated only by the keys.
GROUP_KEYS = Scope(["o.a"], ["o.x"])
GROUP_VALUES = Scope(["o.a", "count(*)", "max(o.b)"], ["o.x", "min(o.y)"])


class Subqueries:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.rng = expressions.rng

    def query(self) -> Query:
        places = [self._in_where] * 5 + [self._in_select_list] * 2 + [self._deep_correlation]
        return self.rng.choice([*places, self._in_having, self._scalar_in_select_list, self._without_aliases])()

    def _in_where(self) -> Query:
        condition = self._condition(OUTER, OUTER)
        sql = f"SELECT o.a, o.b, o.x FROM {self.expressions.table()} o WHERE {condition}"
        return tiny_query(sql, [BIGINT, BIGINT, DOUBLE])

    def _in_select_list(self) -> Query:
        sql = f"SELECT o.a, o.x, ({self._condition(OUTER, OUTER)}) AS r FROM {self.expressions.table()} o"
        return tiny_query(sql, [BIGINT, DOUBLE, BOOLEAN])

    def _in_having(self) -> Query:
        groups = f"SELECT o.a, o.x, count(*) AS n FROM {self.expressions.table()} o GROUP BY o.a, o.x"
        return tiny_query(f"{groups} HAVING {self._condition(GROUP_VALUES, GROUP_KEYS)}", [BIGINT, DOUBLE, BIGINT])

    def _scalar_in_select_list(self) -> Query:
        sql = f"SELECT o.a, o.b, ({self._aggregate(OUTER)}) AS r FROM {self.expressions.table()} o"
        return tiny_query(sql, [BIGINT] * 3)

    def _deep_correlation(self) -> Query:
        """The correlation is below an operator that must see only the matching rows."""
        table = self.expressions.table()
        matches = f"FROM {self.expressions.table()} i WHERE {self._correlation(OUTER, '=')}"
        forms = [
            f"SELECT rank() OVER (ORDER BY i.b NULLS LAST) AS v {matches}",
            f"SELECT m.b AS v FROM {table} l LEFT JOIN (SELECT i.a, i.b {matches}) m ON l.a = m.a",
            f"SELECT i.b AS v {matches} ORDER BY v NULLS LAST LIMIT 2 OFFSET {self.rng.randrange(2)}",
        ]
        sql = f"SELECT o.a, (SELECT sum(v) FROM ({self.rng.choice(forms)}) s) AS r FROM {table} o"
        return replace(tiny_query(sql, [BIGINT] * 2), may_be_refused=True)

    def _without_aliases(self) -> Query:
        """The same table inside and outside, so that only scoping tells its columns apart."""
        expressions = self.expressions
        table = expressions.table()
        kind = expressions.kind()
        subquery = f"SELECT {expressions.operand(UNQUALIFIED, kind)} FROM {table}"
        subquery += where(expressions.filters(UNQUALIFIED))
        test = self._quantified(expressions.operand(UNQUALIFIED, kind), subquery)
        sql = f"SELECT a, b, x FROM {table} WHERE {self._wrapped(test, UNQUALIFIED)}"
        return tiny_query(sql, [BIGINT, BIGINT, DOUBLE])

    def _condition(self, operands: Scope, correlated: Scope) -> str:
        """A boolean with one subquery, or sometimes two."""
        condition = self._wrapped(self._subquery_test(operands, correlated), operands)
        if self.rng.random() < 0.1:
            return f"({condition}) {self.rng.choice(['AND', 'OR'])} ({self._subquery_test(operands, correlated)})"
        return condition

    def _wrapped(self, test: str, scope: Scope) -> str:
        rng = self.rng
        other = self.expressions.test(scope)
        forms = [test] * 4 + [
            f"{test} AND {other}",
            f"{test} OR {other}",
            f"NOT ({test})",
            f"NOT ({other} {rng.choice(['AND', 'OR'])} {test})",
            f"CASE WHEN {test} THEN 1 WHEN {other} THEN 2 ELSE 3 END {rng.choice(['=', '<>'])} {rng.randint(1, 3)}",
            f"({test}) IS {maybe_not(rng)}NULL",
            f"({test}) IS {maybe_not(rng)}{rng.choice(['TRUE', 'TRUE', 'FALSE'])}",
        ]
        return rng.choice(forms)

    def _subquery_test(self, operands: Scope, correlated: Scope) -> str:
        rng = self.rng
        kind = self.expressions.kind()
        integer = self.expressions.operand(operands, BIGINT)
        match rng.choice(["quantified"] * 6 + ["exists"] * 2 + ["scalar", "exists aggregate", "in aggregate"]):
            case "quantified":
                return self._quantified(self.expressions.operand(operands, kind), self._rows(correlated, kind))
            case "exists":
                return f"{maybe_not(rng)}EXISTS ({self._rows(correlated, kind)})"
            case "scalar":
                scalar = f"({self._aggregate(correlated)})"
                return rng.choice([f"{integer} {rng.choice(COMPARISONS)} {scalar}"] * 3 + [f"{scalar} IS NULL"])
            case "exists aggregate":
                beside = rng.choice(["", ", 7 AS seven"])
                return f"{maybe_not(rng)}EXISTS ({self._aggregate(correlated, beside)})"
            case _:
                return f"{integer} {maybe_not(rng)}IN ({self._aggregate(correlated)})"

    def _quantified(self, left: str, subquery: str) -> str:
        operator = self.rng.choice(COMPARISONS)
        return (
            f"{left} {self.rng.choice(['IN', 'NOT IN', 'NOT IN', f'{operator} ANY', f'{operator} ALL'])} ({subquery})"
        )

    def _correlation(self, outer: Scope, operator: str) -> str:
        kind = self.expressions.kind()
        sides = [self.expressions.column(INNER, kind), self.expressions.column(outer, kind)]
        return f" {operator} ".join(self.rng.sample(sides, 2))

    def _rows(self, outer: Scope, kind: Kind) -> str:
        """A subquery of one column and any number of rows."""
        expressions = self.expressions
        operators = self.rng.choice([[], [], [], ["="], ["="], ["<"], ["=", "<"]])
        conditions = [self._correlation(outer, operator) for operator in operators] + expressions.filters(INNER)
        return f"SELECT {expressions.operand(INNER, kind)} FROM {expressions.table()} i{where(conditions)}"

    def _aggregate(self, outer: Scope, beside: str = "") -> str:
        """A correlated aggregate without GROUP BY. It has a row even where no row matches, unless HAVING drops it."""
        rng = self.rng
        expressions = self.expressions
        column = expressions.column(INNER, BIGINT)
        values = [
            "count(*)",
            f"count({column})",
            f"sum({column})",
            f"max({column})",
            f"coalesce(sum({column}), {rng.choice([0, 2])})",
            "count(*) + 1",
            f"2 + sum({column})",
            f"count(*) + max({column})",
            "CASE WHEN count(*) = 0 THEN 2 END",
            f"CASE WHEN sum({column}) IS NULL THEN 1 ELSE 2 END",
        ]
        havings = [
            f" HAVING count(*) {rng.choice(COMPARISONS)} {rng.randrange(3)}",
            f" HAVING sum({column}) {rng.choice(['> 1', 'IS NULL', 'IS NOT NULL'])}",
        ]
        having = rng.choice(["", "", "", *havings])
        if "count" in having:
            # HAVING makes it an aggregate, even if it selects only a constant. But DuckDB then loses the row of an
            # empty input, unless there is a count.
            values.append("2")
        conditions = [self._correlation(outer, "=") for _ in range(rng.choice([1, 1, 1, 2]))]
        conditions += expressions.filters(INNER)
        return f"SELECT {rng.choice(values)}{beside} FROM {expressions.table()} i{where(conditions)}{having}"
