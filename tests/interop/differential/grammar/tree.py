"""A query as a tree, which can be written for either engine and cut down."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto


class Type(StrEnum):
    """A family of SQL types, whose members can stand for each other."""

    # Of any width, and so near to zero that arithmetic can't overflow.
    INT = auto()
    # An integer that may be at the limit of its type.
    EDGE = auto()
    DOUBLE = auto()
    DECIMAL = auto()
    STRING = auto()
    BOOL = auto()
    DATE = auto()
    TIMESTAMP = auto()
    # Has no months, so that it has one length.
    INTERVAL = auto()
    LIST = auto()
    STRUCT = auto()

    @property
    def is_nested(self) -> bool:
        return self in (Type.LIST, Type.STRUCT)


@dataclass(frozen=True, eq=False)
class Node:
    """A piece of SQL. One node may be in several places, as a GROUP BY key is, and is then changed in all of them."""

    # Has {0}, {1} and so on for the children, and @T before a table's number.
    template: str
    children: tuple["Node", ...] = ()
    # Only an expression has one.
    type: Type | None = None
    duckdb_template: str | None = None
    # If there is one, {0} is all the children joined by it, and a node whose children are all empty is empty too.
    separator: str | None = None
    is_query: bool = False
    is_ordered: bool = False
    may_overflow: bool = False
    is_correlated: bool = False
    # Whether the query still has one right answer without it.
    is_optional: bool = False
    # The positions of the children that can take its place.
    stand_ins: tuple[int, ...] = ()
    # Nodes that define or sort by one column share its number, and can only be removed together.
    column_number: int | None = None

    def sql(self, for_duckdb: bool = False) -> str:
        parts = [child.sql(for_duckdb) for child in self.children]
        if self.separator is not None:
            parts = [self.separator.join(filter(None, parts))]
            if not parts[0]:
                return ""
        return ((for_duckdb and self.duckdb_template) or self.template).format(*parts)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


EMPTY = Node("")


def optional(template: str, *children: Node) -> Node:
    return Node(template, children, is_optional=True)


def listed(items: Iterable[Node], template: str = "{0}", separator: str = ", ") -> Node:
    return Node(template, tuple(items), separator=separator)


def optional_list(items: Iterable[Node], template: str = "{0}", separator: str = ", ") -> Node:
    return listed((optional("{0}", item) for item in items), template, separator)
