"""Floats that a query computes, in each operator that compares them.

Arithmetic makes NaNs and zeros of either sign. In both engines every NaN is one greatest value, and 0.0 equals -0.0.
"""

from .kinds import BIGINT, BOOLEAN, DOUBLE
from .query import COMPARISONS, JOIN_EQUALITIES, JOINS, Query, maybe_not, sort_key
from .tiny import UNQUALIFIED, Expressions, Scope, tiny_query


class Floats:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.rng = expressions.rng

    def query(self) -> Query:
        shapes = [self._filter, self._comparison, self._groups, self._distinct, self._top, self._extremes, self._window]
        return self.rng.choice([*shapes, self._filter, self._join, self._join])()

    def _float(self, scope: Scope = UNQUALIFIED) -> str:
        x, y = self.rng.sample(scope.doubles, 2)
        forms = [
            x,
            x,
            f"(-{x})",
            f"({x} - {x})",
            f"({x} * 0)",
            f"({x} * {y})",
            f"({x} + {y})",
            f"({x} / -2)",
            f"(CASE WHEN {y} <> 0 THEN {x} / {y} END)",
            f"(CAST({self.expressions.column(scope, BIGINT)} AS DOUBLE) * 0)",
        ]
        return self.rng.choice(forms)

    def _test(self) -> str:
        rng = self.rng
        left = self._float()
        constants = [self.expressions.constant(DOUBLE) for _ in range(5)]
        right = rng.choice([self._float(), constants[0], "0"])
        forms = [f"{left} {rng.choice(COMPARISONS)} {right}"] * 4 + [
            # DataFusion turns a short list into comparisons, and a long one into a hash set.
            f"{left} {maybe_not(rng)}IN ({', '.join(constants[: rng.choice([2, 5])])})",
            f"{left} {maybe_not(rng)}BETWEEN {constants[1]} AND {right}",
            f"{left} IS {maybe_not(rng)}DISTINCT FROM {right}",
            f"{left} IS {maybe_not(rng)}DISTINCT FROM {right} {rng.choice(['AND', 'OR'])} a > 1",
        ]
        return rng.choice(forms)

    def _filter(self) -> Query:
        sql = f"SELECT a, x, y FROM {self.expressions.table()} WHERE {self._test()}"
        return tiny_query(sql, [BIGINT, DOUBLE, DOUBLE])

    def _comparison(self) -> Query:
        sql = f"SELECT x, y, ({self._test()}) AS r FROM {self.expressions.table()}"
        return tiny_query(sql, [DOUBLE, DOUBLE, BOOLEAN])

    def _groups(self) -> Query:
        source = f"(SELECT {self._float()} AS f, a % 2 AS k FROM {self.expressions.table()}) t"
        keys = self.rng.choice(["f", "f", "f, k", "ROLLUP (f)"])
        return tiny_query(f"SELECT f, count(*) AS n FROM {source} GROUP BY {keys}", [DOUBLE, BIGINT])

    def _distinct(self) -> Query:
        table = self.expressions.table()
        if self.rng.random() < 0.5:
            query = tiny_query(f"SELECT DISTINCT {self._float()} AS f FROM {table}", [DOUBLE])
            return self.rng.choice([query, self.expressions.top(query, ["f"])])
        # Beside another aggregate, a distinct count is not rewritten as a GROUP BY.
        beside = self.rng.choice(["0", "count(DISTINCT a)"])
        return tiny_query(f"SELECT count(DISTINCT {self._float()}) AS n, {beside} AS m FROM {table}", [BIGINT] * 2)

    def _top(self) -> Query:
        query = tiny_query(f"SELECT {self._float()} AS f, a FROM {self.expressions.filtered_table()}", [DOUBLE, BIGINT])
        return self.expressions.top(query, ["f", "a"])

    def _extremes(self) -> Query:
        extremes = f"min({self._float()}) AS lo, max({self._float()}) AS hi"
        grouping = self.rng.choice(["", " GROUP BY a"])
        return tiny_query(f"SELECT {extremes} FROM {self.expressions.filtered_table()}{grouping}", [DOUBLE] * 2)

    def _window(self) -> Query:
        rng = self.rng
        window, kind = rng.choice(
            [
                (f"count(*) OVER (PARTITION BY {self._float()})", BIGINT),
                (f"rank() OVER (PARTITION BY {self._float()} ORDER BY {sort_key(rng, 'a')})", BIGINT),
                (f"{rng.choice(['rank()', 'count(*)'])} OVER (ORDER BY {sort_key(rng, self._float())})", BIGINT),
                (f"{rng.choice(['min', 'max'])}({self._float()}) OVER (PARTITION BY a)", DOUBLE),
            ]
        )
        return tiny_query(f"SELECT a, x, {window} AS w FROM {self.expressions.table()}", [BIGINT, DOUBLE, kind])

    def _join(self) -> Query:
        rng = self.rng
        operator = rng.choice([*JOIN_EQUALITIES, "<"])
        condition = f"{self._float(Scope.of('l.'))} {operator} {self._float(Scope.of('r.'))}"
        joined = f"{self.expressions.table()} l {rng.choice(JOINS)} {self.expressions.table()} r ON {condition}"
        return tiny_query(f"SELECT l.a, l.x, r.b, r.y FROM {joined}", [BIGINT, DOUBLE] * 2)
