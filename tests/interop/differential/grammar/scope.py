"""What a query gives, what a FROM clause offers, and what an expression may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .tree import Node, Type


@dataclass(frozen=True)
class Output:
    """A column of a query's result."""

    name: str
    type: Type
    number: int

    def reference(self, qualifier: str = "") -> Node:
        return Node(qualifier + self.name, type=self.type, column_number=self.number)


@dataclass(frozen=True)
class Source:
    """Rows to select from."""

    node: Node
    columns: Sequence[Node]
    # Rows that tie on all of these are equal. It is None if they can't be sorted so.
    key: Sequence[Node] | None
    # Whether no two rows tie on the key.
    is_unique: bool


@dataclass(frozen=True)
class Scope:
    columns: Sequence[Node]
    # The columns of enclosing queries.
    outer: Sequence[Node] = ()
    # Each makes an aggregate or a window function of a type, if it can.
    calls: Sequence[Callable[[Type], Node | None]] = ()
    # How deep the queries in an expression may nest.
    query_depth: int = 0


def of_type(columns: Sequence[Node], wanted: Type) -> list[Node]:
    return [column for column in columns if column.type == wanted]


def flat(columns: Sequence[Node]) -> list[Node]:
    """The columns that can be compared and sorted."""
    return [column for column in columns if column.type and not column.type.is_nested]


def qualified(columns: Sequence[Node]) -> list[Node]:
    """The columns whose names keep their meaning beside another table's."""
    return [column for column in columns if "." in column.template and not column.children]
