"""Columns that are constant in one input, and stop being so further up.

An optimizer that still takes such a column for constant drops a sort, a shuffle or a filter that is needed. A query has
three layers: an input with a constant, operators that add other values to it, and an operator that depends on them.
Every relation has the BIGINT columns k, g and v.
"""

from .kinds import BIGINT
from .query import COMPARISONS, Query, maybe_not, select_list, sort_key, total_order
from .tiny import UNQUALIFIED, Expressions, Scope, tiny_query

NAMES = ("k", "g", "v")
RELATION = Scope(NAMES, [])
OUTER_JOINS = ("LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
GROUPINGS = (
    "ROLLUP (k, g)",
    "ROLLUP (g, k)",
    "CUBE (k, g)",
    "g, ROLLUP (k)",
    "GROUPING SETS ((k), (g))",
    "GROUPING SETS ((k, g), (g), ())",
)


class Constants:
    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.rng = expressions.rng

    def query(self) -> Query:
        source = f"({self._mixed(self.rng.choice([1, 1, 1, 2]))}) t"
        if self.rng.random() < 0.15:
            source += f" WHERE {self._test()}"
        readers = [self._top, self._top, self._groups, self._distinct, self._window, self._filter]
        return self.rng.choice(readers)(source)

    def _column(self) -> str:
        return self.rng.choice(["k", *NAMES])

    def _test(self) -> str:
        rng = self.rng
        column = self._column()
        comparison = f"{column} {rng.choice(COMPARISONS)} {self.expressions.constant(BIGINT)}"
        return rng.choice([comparison, f"{column} = 2", f"{column} IS {maybe_not(rng)}NULL", "k = g"])

    def _plain(self) -> str:
        return f"SELECT {select_list(self.rng.sample('abc', 3), NAMES)} FROM {self.expressions.table()}"

    def _constant(self) -> str:
        """A relation whose k is constant, or equal to its g, or which has no rows."""
        rng = self.rng
        table = self.expressions.table()
        k, g, v = rng.sample("abc", 3)
        columns = f"SELECT {k} AS k, {g} AS g, {v} AS v FROM {table}"
        forms = [
            f"SELECT {self.expressions.constant(BIGINT)} AS k, {g} AS g, {v} AS v FROM {table}",
            f"SELECT 2 AS k, {g} AS g, {v} AS v FROM {table}",
            f"{columns} WHERE {k} = 2",
            f"{columns} WHERE {k} = {rng.randrange(4)}",
            f"{columns} WHERE {k} % 4 = 2",
            f"SELECT {k} % 4 AS k, {k} AS g, {v} AS v FROM {table} WHERE {k} % 4 = 2",
            f"{columns} WHERE {k} = {g}",
            f"{columns} WHERE {k} IS NULL",
            f"{columns} WHERE {self.expressions.never_true(UNQUALIFIED)}",
            f"SELECT max({k}) AS k, count(*) AS g, min({v}) AS v FROM {self.expressions.filtered_table()}",
            f"SELECT count({k}) AS k, 2 AS g, sum({v}) AS v FROM {self.expressions.filtered_table()}",
        ]
        return rng.choice(forms)

    def _mixed(self, depth: int) -> str:
        """A relation in which a constant is joined by NULLs or by another input's values."""
        if depth == 0:
            return self._constant()
        operator = self.rng.choice([self._outer_join, self._outer_join, self._union, self._grouping_sets, self._page])
        return operator(self._mixed(depth - 1))

    def _other_input(self) -> str:
        return self.rng.choice([self._plain, self._constant])()

    def _outer_join(self, source: str) -> str:
        rng = self.rng
        left, right = rng.sample([f"({source}) l", f"({self._other_input()}) r"], 2)
        condition = f"l.{rng.choice(NAMES)} {rng.choice(['=', '=', '=', '<'])} r.{rng.choice(NAMES)}"
        if rng.random() < 0.2:
            condition += f" AND {rng.choice('lr')}.{self._column()} = 2"
        if rng.random() < 0.2:
            return f"SELECT k, l.g, r.v FROM {left} {rng.choice(OUTER_JOINS)} {right} USING (k)"
        outputs = ["l.k", rng.choice(["l.g", "r.k", "r.g"]), rng.choice(["l.v", "r.v", "r.v"])]
        return f"SELECT {select_list(outputs, NAMES)} FROM {left} {rng.choice(OUTER_JOINS)} {right} ON {condition}"

    def _page(self, source: str) -> str:
        return f"SELECT * FROM ({source}) s ORDER BY {total_order(self.rng, NAMES)} LIMIT 4 OFFSET 2"

    def _union(self, source: str) -> str:
        inputs = [source] + [self._other_input() for _ in range(self.rng.choice([1, 1, 2]))]
        self.rng.shuffle(inputs)
        return " UNION ALL ".join(f"({sql})" for sql in inputs)

    def _grouping_sets(self, source: str) -> str:
        aggregate = self.rng.choice(["count(*)", "max(v)"])
        return f"SELECT k, g, {aggregate} AS v FROM ({source}) s GROUP BY {self.rng.choice(GROUPINGS)}"

    def _top(self, source: str) -> Query:
        return self.expressions.top(tiny_query(f"SELECT k, g, v FROM {source}", [BIGINT] * 3), NAMES)

    def _keys(self) -> list[str]:
        return self.rng.choice([["k"], ["k"], ["g"], ["k", "g"], ["v", "k"]])

    def _maybe_top(self, sql: str, names: list[str]) -> Query:
        query = tiny_query(sql, [BIGINT] * len(names))
        return self.expressions.top(query, names) if self.rng.random() < 0.3 else query

    def _groups(self, source: str) -> Query:
        keys = self._keys()
        listed = ", ".join(keys)
        sql = f"SELECT {listed}, count(*) AS n, sum(v) AS s FROM {source} GROUP BY {listed}"
        return self._maybe_top(sql, [*keys, "n", "s"])

    def _distinct(self, source: str) -> Query:
        keys = self._keys()
        return self._maybe_top(f"SELECT DISTINCT {', '.join(keys)} FROM {source}", keys)

    def _window(self, source: str) -> Query:
        """Rows that tie get one value, except from `row_number`, where only equal rows tie."""
        rng = self.rng
        partition = rng.choice(["", f"PARTITION BY {', '.join(self._keys())}", "PARTITION BY k"])
        order = f"ORDER BY {', '.join(sort_key(rng, key) for key in self._keys())}"
        windows = [
            f"count(*) OVER ({partition})",
            f"{rng.choice(['rank()', 'dense_rank()', 'count(*)', 'sum(v)'])} OVER ({partition} {order})",
            f"row_number() OVER ({partition} ORDER BY {total_order(rng, NAMES)})",
        ]
        return self._maybe_top(f"SELECT k, g, v, {rng.choice(windows)} AS w FROM {source}", [*NAMES, "w"])

    def _filter(self, source: str) -> Query:
        """A filter that may contradict the one below it."""
        condition = self.rng.choice([self._test(), self._test(), "k <> 2", self.expressions.never_true(RELATION)])
        filtered = f"(SELECT * FROM {source}) u WHERE {condition}"
        outputs = self.rng.choice(["k, g, v", "count(*) AS n, min(k) AS lo, max(k) AS hi"])
        return tiny_query(f"SELECT {outputs} FROM {filtered}", [BIGINT] * 3)
