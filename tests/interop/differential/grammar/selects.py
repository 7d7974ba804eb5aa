"""Queries: SELECT in its plain, grouped and windowed forms, set operations, WITH, and ORDER BY with LIMIT."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from random import Random

from .calls import Aggregates, Windows
from .expressions import TYPES, Expressions
from .schema import ID, TYPED_COLUMNS
from .scope import Output, Scope, Source
from .sources import Sources
from .tree import EMPTY, Node, Type, listed, optional, optional_list

SET_OPERATORS = ["UNION ALL"] * 3 + ["UNION", "UNION", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"]
# What a set operation widens to each type.
NARROWER = {Type.DECIMAL: Type.INT, Type.DOUBLE: Type.INT, Type.EDGE: Type.INT, Type.TIMESTAMP: Type.DATE}
LIMITS = ["", " LIMIT 1", " LIMIT 2", " LIMIT 3", " LIMIT 5", " LIMIT 3 OFFSET 1", " LIMIT 4 OFFSET 2", " OFFSET 1"]
# By the number of keys.
GROUPING_SETS = {
    1: ["ROLLUP ({0})", "GROUPING SETS (({0}), ())", "GROUPING SETS (({0}), ({0}))"],
    2: [
        "ROLLUP ({0}, {1})",
        "CUBE ({0}, {1})",
        "{0}, ROLLUP ({1})",
        "GROUPING SETS (({0}), ({1}))",
        "GROUPING SETS (({0}, {1}), ({1}), ())",
    ],
}


def can_sort(outputs: Sequence[Output]) -> bool:
    return not any(output.type.is_nested for output in outputs)


class Selects:
    """In each method, `outer` has the columns of enclosing queries, and `depth` is how many more levels may nest."""

    def __init__(self, rng: Random, table_count: int) -> None:
        self.rng = rng
        self.numbers = count(1)
        self.expressions = Expressions(rng, self)
        self.chance = self.expressions.chance
        self.sources = Sources(self, table_count)

    def next_number(self) -> int:
        return next(self.numbers)

    def statement(self) -> Node:
        self.numbers = count(1)
        outputs = self.outputs(self.rng.choices(TYPES, k=self.rng.randint(1, 3)))
        return self.query(outputs, [], self.rng.choice([0, 1, 1, 1, 2, 2, 3]))

    def outputs(self, types: Sequence[Type], reuses_names: bool = True) -> list[Output]:
        """Some take the name of a table's column, which an optimizer can mistake them for."""
        outputs: list[Output] = []
        for wanted in types:
            number = self.next_number()
            taken = [ID.name, *(output.name for output in outputs)]
            names = [column.name for of, column in TYPED_COLUMNS if of == wanted and column.name not in taken]
            name = self.rng.choice(names) if reuses_names and names and self.chance(0.25) else f"v{number}"
            outputs.append(Output(name, wanted, number))
        return outputs

    def query(self, outputs: Sequence[Output], outer: Sequence[Node], depth: int) -> Node:
        if depth > 0 and self.chance(0.08):
            return self._with(outputs, outer, depth)
        is_sorted = can_sort(outputs) and self.chance(0.08 if outer else 0.25)
        limit = optional(self.rng.choice(LIMITS) if self.chance(0.97) else " LIMIT 0") if is_sorted else None
        if depth > 0 and self.chance(0.15):
            operation = self._set_operation(outputs, outer, depth)
            return self._sorted(operation, outputs, [], limit) if limit else operation
        return self._select(outputs, outer, depth, limit)

    def scalar(self, wanted: Type, outer: Sequence[Node], depth: int) -> Node:
        """A query of one column and at most one row."""
        outputs = self.outputs([wanted])
        if can_sort(outputs) and self.chance(0.1 if outer else 0.4):
            return self._select(outputs, outer, depth, Node(self.rng.choice([" LIMIT 1", " LIMIT 1 OFFSET 1"])))
        return self._select(outputs, outer, depth, None, is_total=True)

    def _with(self, outputs: Sequence[Output], outer: Sequence[Node], depth: int) -> Node:
        name = f"cte{self.next_number()}"
        columns = self.sources.derived_outputs([output.type for output in outputs])
        definition = self.query(columns, [], depth - 1)
        self.sources.ctes[name] = columns
        body = self._set_operation(outputs, outer, 1) if self.chance(0.3) else self._select(outputs, outer, depth, None)
        del self.sources.ctes[name]
        hint = optional(self.rng.choice(["", "", "MATERIALIZED ", "NOT MATERIALIZED "]))
        return Node(f"WITH {name} AS {{0}}({{1}}) {{2}}", (hint, definition, body), is_query=True, stand_ins=(2,))

    def _set_operation(self, outputs: Sequence[Output], outer: Sequence[Node], depth: int) -> Node:
        narrower = [
            replace(output, type=NARROWER.get(output.type, output.type)) if self.chance(0.3) else output
            for output in outputs
        ]
        sides = tuple(self.query(side, outer, depth - 1) for side in self.rng.sample([outputs, narrower], 2))
        return Node(f"({{0}}) {self.rng.choice(SET_OPERATORS)} ({{1}})", sides, is_query=True, stand_ins=(0, 1))

    def _sorted(self, query: Node, outputs: Sequence[Output], leading: Sequence[Node], limit: Node) -> Node:
        """Sorts by all of the outputs, in their order, so that only equal rows tie."""
        keys = [optional("{0}", self.expressions.sort_key(key)) for key in leading]
        keys += [self.expressions.sort_key(output.reference()) for output in outputs]
        return Node("{0} ORDER BY {1}{2}", (query, listed(keys), limit), is_query=True, is_ordered=True, stand_ins=(0,))

    def _select(
        self, outputs: Sequence[Output], outer: Sequence[Node], depth: int, limit: Node | None, is_total: bool = False
    ) -> Node:
        """It is sorted if it has a limit, which may be empty. A total is an aggregate without GROUP BY."""
        expressions = self.expressions
        rows = self.sources.source([output.type for output in outputs], outer, depth)
        # Some clauses would take a bare name for the output that has it.
        names = [output.name for output in outputs]
        scope = Scope([column for column in rows.columns if column.template not in names], outer, query_depth=depth)
        clauses = [rows.node, self._where(scope)]
        is_grouped = is_total or self.chance(0.27)
        if is_grouped:
            rows, scope = self._grouped(scope, 0 if is_total else self.rng.choice([0, 1, 1, 1, 2, 2]))
            clauses.append(rows.node)
        windows = Windows(expressions, rows, replace(scope, outer=(), query_depth=0))
        has_windows = not is_total and self.chance(0.1 if outer or is_grouped else 0.3)
        if has_windows:
            scope = replace(scope, calls=[*scope.calls, windows.call, windows.call])
        values = [expressions.any(output.type, scope) for output in outputs]
        if is_grouped and not scope.columns:
            values[0] = self._with_aggregate(outputs[0].type, scope)
        elif outputs[-1].type == Type.INT and not has_windows and self.chance(0.05):
            values[-1] = replace(expressions.fill("unnest({list})", replace(scope, query_depth=0), 1), type=Type.INT)
        qualify = self._qualify(windows, scope) if has_windows and self.chance(0.25) else EMPTY
        clauses += [optional_list(windows.definitions, " WINDOW {0}"), qualify]
        items = [
            Node(f"{{0}} AS {output.name}", (value,), column_number=output.number)
            for output, value in zip(outputs, values, strict=True)
        ]
        body = Node("{0} FROM {1}", (listed(items), listed(clauses, separator="")))
        return self._finished(body, outputs, scope, limit)

    def _finished(self, body: Node, outputs: Sequence[Output], scope: Scope, limit: Node | None) -> Node:
        """Adds DISTINCT and ORDER BY."""
        if limit and len(outputs) > 1 and self.chance(0.2):
            on = listed([outputs[0].reference()], "DISTINCT ON ({0}) ")
            ordered = self._sorted(Node("SELECT {0}{1}", (on, body)), outputs, [], limit)
            return replace(ordered, stand_ins=())
        is_distinct = self.chance(0.1)
        select = Node("SELECT {0}{1}", (optional("DISTINCT " if is_distinct else ""), body), is_query=True)
        if not limit:
            return select
        leading = self.expressions.keys(scope.columns, 0 if is_distinct else self.rng.choice([0, 0, 1]))
        return self._sorted(select, self.rng.sample(outputs, len(outputs)), leading, limit)

    def _where(self, scope: Scope) -> Node:
        conditions = []
        if scope.outer and self.chance(0.9):
            conditions.append(self.expressions.comparison(scope.columns, scope.outer))
        if self.chance(0.4):
            conditions.append(self.expressions.condition(scope))
        return optional_list(conditions, " WHERE {0}", " AND ")

    def _grouped(self, scope: Scope, key_count: int) -> tuple[Source, Scope]:
        """Gives the groups, whose node has the GROUP BY and HAVING clauses, and what later clauses may use."""
        keys = self.expressions.keys(list(dict.fromkeys(scope.columns)), key_count)
        aggregates = Aggregates(self.expressions, Scope(scope.columns))
        group_by = optional_list(keys, " GROUP BY {0}")
        if keys and self.chance(0.3):
            aggregates.set_keys = keys
            group_by = optional(f" GROUP BY {self.rng.choice(GROUPING_SETS[len(keys)])}", *keys)
        grouped = replace(scope, columns=keys, calls=[aggregates.call])
        having = optional(" HAVING {0}", self.expressions.condition(grouped)) if self.chance(0.25) else EMPTY
        key = None if aggregates.set_keys else keys
        return Source(Node("{0}{1}", (group_by, having)), keys, key, is_unique=True), grouped

    def _with_aggregate(self, wanted: Type, scope: Scope) -> Node:
        """Without GROUP BY, it takes an aggregate to make one row of many."""
        call = scope.calls[0](wanted) or EMPTY
        form = self.rng.choice(["{0}"] * 4 + ["coalesce({0}, {T})", "(CASE WHEN {bool} THEN {0} ELSE {T} END)"])
        return replace(self.expressions.fill(form, scope, 1, wanted, [call]), type=wanted)

    def _qualify(self, windows: Windows, scope: Scope) -> Node:
        call = windows.call(Type.INT) or EMPTY
        test = self.expressions.fill(self.rng.choice(["{0} <= {position}", "{0} {cmp} {int}"]), scope, given=[call])
        return optional(" QUALIFY {0}", test)
