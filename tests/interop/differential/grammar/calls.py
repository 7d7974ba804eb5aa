"""Calls of aggregate and window functions."""

from . import differences, forms
from .expressions import Expressions
from .forms import Form
from .scope import Scope, Source, flat
from .tree import EMPTY, Node, Type, listed, optional, optional_list

# Rounds to eighths, which hides the error of a division and keeps later sums exact. No quotient of small numbers lies
# as close below an eighth as the margin.
ROUNDED = "(floor({0} * 8 + 0.000123) / 8)"
RESULT_CASTS = {Type.INT: differences.INTEGER_AGGREGATE, Type.DECIMAL: differences.DECIMAL_AGGREGATE}
RANGE_OFFSETS = {
    Type.INT: ["0", "1", "2", "3"],
    Type.DOUBLE: ["0.5", "1", "2.5"],
    Type.DECIMAL: ["0.5", "1", "2"],
    Type.DATE: ["INTERVAL '1' DAY", "INTERVAL '30' DAY"],
    Type.TIMESTAMP: ["INTERVAL '6' HOUR", "INTERVAL '1' DAY"],
}
ROW_OFFSETS = ["0", "1", "2", "3"]
# {0} is no greater than {1}.
FRAMES = [
    "{0} PRECEDING",
    "UNBOUNDED PRECEDING",
    "BETWEEN {1} PRECEDING AND {0} PRECEDING",
    "BETWEEN {1} PRECEDING AND {0} FOLLOWING",
    "BETWEEN {0} FOLLOWING AND {1} FOLLOWING",
    "BETWEEN CURRENT ROW AND {1} FOLLOWING",
    "BETWEEN CURRENT ROW AND CURRENT ROW",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "BETWEEN {0} FOLLOWING AND UNBOUNDED FOLLOWING",
    "BETWEEN UNBOUNDED PRECEDING AND {0} PRECEDING",
    "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]


def unordered_aggregates(wanted: Type) -> list[Form]:
    return forms.AGGREGATES.get(wanted, []) + ([] if wanted.is_nested else [forms.EXTREME])


def maybe_filtered(expressions: Expressions, call: Node, arguments: Scope) -> Node:
    if not expressions.chance(0.2):
        return call
    return Node("{0}{1}", (call, optional(" FILTER (WHERE {0})", expressions.condition(Scope(arguments.columns)))))


def typed(call: Node, wanted: Type) -> Node:
    if spelling := RESULT_CASTS.get(wanted):
        return Node(spelling.ours, (call,), wanted, spelling.duckdb)
    return Node(ROUNDED if wanted == Type.DOUBLE else "{0}", (call,), wanted)


class Aggregates:
    """The aggregates of one SELECT. Their arguments have no outer columns, which would move them to the outer query."""

    def __init__(self, expressions: Expressions, arguments: Scope) -> None:
        self.expressions = expressions
        self.arguments = arguments
        # The keys of grouping sets, which GROUPING() takes.
        self.set_keys: list[Node] = []

    def call(self, wanted: Type) -> Node:
        expressions = self.expressions
        rng = expressions.rng
        if wanted == Type.INT and self.set_keys and expressions.chance(0.3):
            keys = rng.sample(self.set_keys, rng.randint(1, len(self.set_keys)))
            return typed(optional_list(keys, "GROUPING({0})"), wanted)
        choices = (unordered_aggregates(wanted) + forms.ORDERED_AGGREGATES.get(wanted, [])) * 3
        if wanted == Type.STRUCT:
            return Node("{{'f0': count(*), 'f1': {0} }}", (self.call(Type.STRING),), wanted)
        if not wanted.is_nested:
            choices += differences.FIRST_AND_LAST
        call = expressions.fill(rng.choice(choices), self.arguments, 1, wanted)
        return typed(maybe_filtered(expressions, call, self.arguments), wanted)


class Windows:
    """The window functions of one SELECT, and the named windows that they use."""

    def __init__(self, expressions: Expressions, rows: Source, arguments: Scope) -> None:
        self.expressions = expressions
        self.rng = expressions.rng
        self.rows = rows
        self.arguments = arguments
        self.definitions: list[Node] = []
        self.can_order_totally = bool(rows.key)

    def call(self, wanted: Type) -> Node | None:
        if self.can_order_totally and self.expressions.chance(0.55):
            # Two functions could number equal rows in different ways, and so pair their results at random.
            self.can_order_totally = self.rows.is_unique
            return typed(self._by_position(wanted), wanted)
        if wanted.is_nested:
            return None
        keys = self.expressions.keys(self.arguments.columns, self.rng.choice([0, 1, 1, 1, 2]))
        order = [optional("{0}", self.expressions.sort_key(key)) for key in keys]
        if wanted in forms.RANKS and self.expressions.chance(0.35):
            rank = self._over(self._fill(forms.RANKS[wanted], wanted), order, EMPTY)
            return typed(self._signed(rank) if wanted == Type.INT else rank, wanted)
        frames = [EMPTY]
        if keys:
            frames.append(self._frame("GROUPS", ROW_OFFSETS))
        if len(keys) == 1 and keys[0].type in RANGE_OFFSETS:
            frames.append(self._frame("RANGE", RANGE_OFFSETS[keys[0].type]))
        function = self._aggregate(unordered_aggregates(wanted), wanted)
        return typed(self._over(function, order, self.rng.choice(frames)), wanted)

    def _by_position(self, wanted: Type) -> Node:
        leading = self.expressions.keys(self.arguments.columns, self.rng.choice([0, 1]))
        order = [optional("{0}", self.expressions.sort_key(key)) for key in leading]
        order += [self.expressions.sort_key(key) for key in flat(self.rows.key or [])]
        if wanted == Type.INT and self.expressions.chance(0.15):
            return self._signed(self._over(self._fill(forms.NUMBERINGS, wanted), order, EMPTY))
        unframed = forms.NEIGHBOURS + ([forms.NEIGHBOUR_OR_DEFAULT] if wanted == Type.INT else [])
        if self.expressions.chance(0.35):
            return self._over(self._fill(unframed, wanted), order, EMPTY)
        aggregates = unordered_aggregates(wanted) + forms.FRAME_LISTS.get(wanted, [])
        is_aggregate = aggregates and self.expressions.chance(0.6)
        function = self._aggregate(aggregates, wanted) if is_aggregate else self._fill(forms.FRAME_VALUES, wanted)
        return self._over(function, order, self._frame("ROWS", ROW_OFFSETS))

    def _signed(self, rank: Node) -> Node:
        """A rank as a BIGINT, which its difference from another is too."""
        if self.expressions.chance(0.6):
            return Node(differences.SIGNED, (rank,))
        keys = self.expressions.keys(self.arguments.columns, 1)
        order = [optional("{0}", self.expressions.sort_key(key)) for key in keys]
        return Node("({0} - {1})", (rank, self._over(self._fill(forms.RANKS[Type.INT], Type.INT), order, EMPTY)))

    def _fill(self, choices: list[Form], wanted: Type) -> Node:
        return self.expressions.fill(self.rng.choice(choices), self.arguments, 1, wanted)

    def _aggregate(self, choices: list[Form], wanted: Type) -> Node:
        return maybe_filtered(self.expressions, self._fill(choices, wanted), self.arguments)

    def _frame(self, unit: str, offsets: list[str]) -> Node:
        near, far = sorted(self.rng.choices(offsets, k=2), key=offsets.index)
        return optional(f" {unit} {self.rng.choice(FRAMES).format(near, far)}")

    def _over(self, function: Node, order: list[Node], frame: Node) -> Node:
        keys = self.expressions.keys(self.arguments.columns, self.rng.choice([0, 0, 1, 1, 2]))
        parts = [optional_list(keys, "PARTITION BY {0}"), listed(order, " ORDER BY {0}"), frame]
        # A named window has the first so many parts, and the call adds the rest.
        named = self.rng.choice([0] * 7 + [1, 2, 3])
        if not named:
            return Node("{0} OVER ({1})", (function, listed(parts, separator="")))
        name = f"w{self.expressions.selects.next_number()}"
        self.definitions.append(Node(f"{name} AS ({{0}})", (listed(parts[:named], separator=""),)))
        rest = listed(parts[named:], separator="")
        return Node(f"{{0}} OVER ({name}{{1}})" if rest.sql() else f"{{0}} OVER {name}", (function, rest))
