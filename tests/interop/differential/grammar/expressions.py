"""Typed expressions: forms with their holes filled, and subqueries."""

import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING

from . import forms
from .differences import Spelling
from .forms import WORDS, Form
from .schema import LITERALS
from .scope import Scope, flat, of_type, qualified
from .tree import Node, Type

if TYPE_CHECKING:
    from .selects import Selects

HOLE = re.compile(r"\{([A-Za-z_]+)([#@]?)\}")
TYPES: list[Type] = [*Type] + [Type.INT] * 9 + [Type.STRING, Type.BOOL]
FLAT_TYPES = [member for member in TYPES if not member.is_nested]
SUBQUERY_TEST_SHARE = 0.25
SCALAR_SUBQUERY_SHARE = 0.05


def text(sql: str, of: Type | None = None) -> Node:
    return Node(sql.replace("{", "{{").replace("}", "}}"), type=of)


class Expressions:
    def __init__(self, rng: Random, selects: "Selects") -> None:
        self.rng = rng
        self.selects = selects

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def any(self, wanted: Type, scope: Scope) -> Node:
        return self.expression(wanted, scope, self.rng.choice([0, 0, 0, 1, 1, 2, 3]))

    def condition(self, scope: Scope) -> Node:
        return self.expression(Type.BOOL, scope, self.rng.choice([1, 1, 1, 2, 2, 3]))

    def expression(self, wanted: Type, scope: Scope, depth: int) -> Node:
        if scope.query_depth > 0:
            if wanted == Type.BOOL and self.chance(SUBQUERY_TEST_SHARE):
                return self._subquery_test(scope)
            if self.chance(SCALAR_SUBQUERY_SHARE):
                return self._subquery(self.selects.scalar(wanted, self._outer(scope), scope.query_depth - 1), wanted)
        if depth <= 0:
            return self._leaf(wanted, scope)
        choices = forms.SCALARS[wanted]
        if self.chance(0.1 if wanted == Type.BOOL else 0.3):
            choices = forms.ANY_TYPE + ([] if wanted.is_nested else forms.ANY_FLAT_TYPE)
            return replace(self.fill(self.rng.choice(choices), scope, depth - 1, wanted), type=wanted)
        return replace(self.fill(self.rng.choice(choices), scope, depth - 1), type=wanted)

    def fill(
        self, form: Form, scope: Scope, depth: int = 0, result: Type | None = None, given: Sequence[Node] = ()
    ) -> Node:
        """`result` is the type T, if that is not free. The first holes may be given, and the form calls them {0} on."""
        variables = {"T": result or self.flat_type(scope), "U": self.flat_type(scope)}
        children = list(given)

        def fill_hole(hole: re.Match[str]) -> str:
            name, mark = hole.groups()
            if name in WORDS:
                children.append(self.word(name))
            else:
                children.append(self._operand(variables.get(name) or Type(name), mark, scope, depth))
            return f"{{{len(children) - 1}}}"

        spelling = form if isinstance(form, Spelling) else Spelling(form, "")
        template = HOLE.sub(fill_hole, spelling.ours)
        return Node(template, tuple(children), duckdb_template=spelling.duckdb, may_overflow=spelling.may_overflow)

    def word(self, name: str) -> Node:
        return text(self.rng.choice(WORDS[name]))

    def flat_type(self, scope: Scope) -> Type:
        """Usually one that some column has."""
        present = {column.type for column in scope.columns}
        choices = [member for member in FLAT_TYPES if member in present]
        return self.rng.choice(choices if choices and self.chance(0.9) else FLAT_TYPES)

    def keys(self, columns: Sequence[Node], count: int) -> list[Node]:
        """Up to so many different things to group or sort by."""
        candidates = flat(columns)
        return [self._key(column) for column in self.rng.sample(candidates, min(count, len(candidates)))]

    def sort_key(self, key: Node) -> Node:
        return Node("{0}{1}", (key, self.word("direction")), column_number=key.column_number)

    def comparison(self, left: Sequence[Node], right: Sequence[Node]) -> Node:
        """Compares a column of one side with one of the other, as a join or a correlation does."""
        shared = [member for member in FLAT_TYPES if of_type(left, member) and of_type(right, member)]
        if not shared:
            return Node("true")
        compared = self.rng.choice(shared)
        sides = [self.rng.choice(of_type(side, compared)) for side in self.rng.sample([left, right], 2)]
        form = self.rng.choice(["({0} = {1})"] * 5 + ["({0} IS NOT DISTINCT FROM {1})"] * 2 + ["({0} {cmp} {1})"] * 2)
        return replace(self.fill(form, Scope([]), given=[self._key(side) for side in sides]), type=Type.BOOL)

    def _key(self, column: Node) -> Node:
        if column.type not in forms.KEYS or self.chance(0.8):
            return column
        form = self.rng.choice(forms.KEYS[column.type])
        return replace(self.fill(form, Scope([]), given=[column]), type=column.type)

    def _operand(self, wanted: Type, mark: str, scope: Scope, depth: int) -> Node:
        if mark == "#":
            return self._literal(wanted)
        if mark == "@":
            return self.rng.choice(of_type(scope.columns, wanted) or [self._literal(wanted)])
        return self.expression(wanted, scope, self.rng.randint(0, depth))

    def _literal(self, wanted: Type) -> Node:
        return text(self.rng.choice(LITERALS[wanted]), wanted)

    def _leaf(self, wanted: Type, scope: Scope) -> Node:
        columns = of_type(scope.columns, wanted)
        if scope.calls and self.chance(0.55 if columns else 0.9) and (call := self.rng.choice(scope.calls)(wanted)):
            return call
        if self.chance(0.03):
            columns = of_type(scope.outer, wanted) or columns
        if columns and self.chance(0.85):
            return self.rng.choice(columns)
        if wanted == Type.INTERVAL and self.chance(0.5):
            return replace(self.fill("({timestamp@} - {timestamp@})", scope), type=wanted)
        return self._literal(wanted)

    def _outer(self, scope: Scope) -> list[Node]:
        """What a subquery may refer to: nothing, this query's columns, or also those further out."""
        if self.chance(0.5):
            return []
        near = [replace(column, is_correlated=True) for column in qualified(scope.columns)]
        return [*near, *scope.outer] if self.chance(0.1) else near

    def _subquery(self, query: Node, result: Type | None = None) -> Node:
        return Node("({0})", (query,), result)

    def _subquery_test(self, scope: Scope) -> Node:
        compared = self.flat_type(scope)
        outputs = self.selects.outputs([compared])
        rows = self._subquery(self.selects.query(outputs, self._outer(scope), scope.query_depth - 1))
        tests = ["({not}EXISTS {0})", "({T} {not}IN {0})"] * 2 + ["({T} {cmp} ANY {0})", "({T} {cmp} ALL {0})"]
        test = self.fill(self.rng.choice(tests), replace(scope, query_depth=0), 1, compared, [rows])
        return replace(test, type=Type.BOOL)
