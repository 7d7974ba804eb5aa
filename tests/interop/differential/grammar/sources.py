"""FROM clauses: tables, CTEs, derived tables, joins and UNNEST."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..query import JOINS
from .expressions import TYPES
from .schema import ID, TYPED_COLUMNS
from .scope import Output, Scope, Source, flat, qualified
from .tree import Node, Type, listed, optional_list

if TYPE_CHECKING:
    from .selects import Selects

USING_KEYS = {"a": Type.INT, "b": Type.INT, "e": Type.INT, "s": Type.STRING, "d": Type.DATE, "p": Type.DECIMAL}


def combined(node: Node, left: Source, right: Source) -> Source:
    key = None if left.key is None or right.key is None else [*left.key, *right.key]
    return Source(node, qualified([*left.columns, *right.columns]), key, left.is_unique and right.is_unique)


class Sources:
    def __init__(self, selects: "Selects", table_count: int) -> None:
        self.selects = selects
        self.expressions = selects.expressions
        self.rng = selects.rng
        self.table_count = table_count
        # The CTEs that are in scope.
        self.ctes: dict[str, Sequence[Output]] = {}

    def source(self, types: Sequence[Type], outer: Sequence[Node], depth: int) -> Source:
        """It tends to have columns of these types."""
        if not self.expressions.chance(0.2):
            outer = []
        match self.rng.choice(["single"] * 12 + ["bare"] + ["join"] * 4 + ["using"] * 2 + ["unnest", "lateral"]):
            case "bare":
                return self._table(alias="")
            case "join":
                joined = self._join(self._single(types, outer, depth), types, outer, depth)
                return self._join(joined, types, outer, depth - 1) if self.expressions.chance(0.25) else joined
            case "using":
                return self._using(types, depth)
            case "unnest":
                return self._unnest(self._single([*types, Type.LIST], outer, depth))
            case "lateral" if depth > 0:
                return self._lateral(self._single(types, outer, depth - 1), types, depth)
        return self._single(types, outer, depth)

    def derived_outputs(self, types: Sequence[Type], reuses_names: bool = True) -> list[Output]:
        kept = self.rng.sample(types, min(len(types), 2))
        return self.selects.outputs([Type.INT, *kept, self.rng.choice(TYPES)], reuses_names)

    def _alias(self) -> str:
        # The letter varies because DataFusion orders some columns by their qualifiers.
        return f"{self.rng.choice('jkmn')}{self.selects.next_number()}"

    def _single(self, types: Sequence[Type], outer: Sequence[Node], depth: int) -> Source:
        if self.ctes and self.expressions.chance(0.6):
            name = self.rng.choice(list(self.ctes))
            return self._named(Node(name), self.ctes[name])
        if depth <= 0 or self.expressions.chance(0.4):
            return self._table(self._alias())
        return self._derived(self.derived_outputs(types), outer, depth)

    def _table(self, alias: str) -> Source:
        qualifier = alias and f"{alias}."
        columns = [Node(qualifier + column.name, type=of) for of, column in TYPED_COLUMNS]
        node = Node(f"@T{self.rng.randrange(self.table_count)} {alias}".strip())
        return Source(node, columns, [Node(qualifier + ID.name, type=Type.INT)], is_unique=True)

    def _derived(self, outputs: Sequence[Output], outer: Sequence[Node], depth: int) -> Source:
        return self._named(Node("({0})", (self.selects.query(outputs, outer, depth - 1),)), outputs)

    def _named(self, relation: Node, outputs: Sequence[Output]) -> Source:
        alias = self._alias()
        columns = [output.reference(f"{alias}.") for output in outputs]
        key = columns if flat(columns) == columns else None
        return Source(Node(f"{{0}} {alias}", (relation,)), columns, key, is_unique=False)

    def _join(self, left: Source, types: Sequence[Type], outer: Sequence[Node], depth: int) -> Source:
        expressions = self.expressions
        right = self._single(types, outer, depth)
        if expressions.chance(0.08):
            return combined(Node("{0} CROSS JOIN {1}", (left.node, right.node), stand_ins=(0, 1)), left, right)
        kind = self.rng.choice(JOINS)
        conditions = [expressions.comparison(left.columns, right.columns) for _ in range(self.rng.choice([1, 1, 1, 2]))]
        if expressions.chance(0.35):
            scope = Scope([*left.columns, *right.columns], outer, query_depth=depth if expressions.chance(0.4) else 0)
            conditions.append(expressions.condition(scope))
        on = optional_list(conditions, separator=self.rng.choice([" AND "] * 7 + [" OR "]))
        return combined(
            Node(f"{{0}} {kind} {{1}} ON {{2}}", (left.node, right.node, on), stand_ins=(0, 1)), left, right
        )

    def _using(self, types: Sequence[Type], depth: int) -> Source:
        """A chain of joins on keys that have one name in all the inputs."""
        names = self.rng.sample(list(USING_KEYS), self.rng.choice([1, 1, 2]))
        keys = [Output(name, USING_KEYS[name], self.selects.next_number()) for name in names]
        count = self.rng.choice([2, 2, 3])
        if self.expressions.chance(0.4):
            return self._chain([self._table(self._alias()) for _ in range(count)], keys, may_be_natural=False)
        others = [self.selects.outputs([self.rng.choice([*types, Type.INT])], False) for _ in range(count)]
        inputs = [self._derived([*keys, *outputs], [], depth - 1) for outputs in others]
        chain = self._chain(inputs, keys, may_be_natural=True)
        if self.expressions.chance(0.5):
            return chain
        shown = [*keys, *(output for outputs in others for output in outputs)]
        return self._named(Node("(SELECT * FROM {0})", (chain.node,)), shown)

    def _chain(self, inputs: Sequence[Source], keys: Sequence[Output], may_be_natural: bool) -> Source:
        chain = inputs[0]
        using = listed([key.reference() for key in keys])
        for right in inputs[1:]:
            kind = self.rng.choice(JOINS)
            is_natural = may_be_natural and self.expressions.chance(0.4)
            template = f"{{0}} NATURAL {kind} {{1}}" if is_natural else f"{{0}} {kind} {{1}} USING ({{2}})"
            chain = combined(Node(template, (chain.node, right.node, using), stand_ins=(0, 1)), chain, right)
        # As many times as make the merged keys likely to be drawn.
        merged = [key.reference() for key in keys] * (len(chain.columns) // 6 + 1)
        return replace(chain, columns=[*chain.columns, *merged])

    def _unnest(self, left: Source) -> Source:
        alias = self._alias()
        name = f"v{self.selects.next_number()}"
        element = Node(f"{alias}.{name}", type=Type.INT)
        elements = self.expressions.expression(Type.LIST, Scope(left.columns), self.rng.choice([0, 0, 1]))
        unnest = f"UNNEST({{1}}) {alias}({name})"
        template = self.rng.choice([f"{{0}} CROSS JOIN {unnest}", f"{{0}} LEFT JOIN {unnest} ON true"])
        node = Node(template, (left.node, elements), stand_ins=(0,))
        return combined(node, left, Source(node, [element] * 3, [element], is_unique=False))

    def _lateral(self, left: Source, types: Sequence[Type], depth: int) -> Source:
        outer = [replace(column, is_correlated=True) for column in left.columns]
        right = self._derived(self.derived_outputs(types), outer, depth)
        template = self.rng.choice(["{0} CROSS JOIN LATERAL {1}", "{0} LEFT JOIN LATERAL {1} ON true"])
        return combined(Node(template, (left.node, right.node), stand_ins=(0,)), left, right)
