"""A query, the rule by which two answers to it are equal, and pieces of SQL that every generator uses."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from random import Random

from .kinds import Kind, Value, canonical

COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")
JOINS = ("JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
JOIN_EQUALITIES = ("=", "=", "=", "IS NOT DISTINCT FROM")

# How often each row occurs.
Answer = Counter[tuple[Value, ...]]


@dataclass(frozen=True)
class Query:
    # Has @T in place of a table's name, and @M in place of a CTE's hint. Its columns' names must differ.
    template: str
    kinds: Sequence[Kind]
    # Whether it sorts its rows totally, so that they must come in one order.
    is_ordered: bool = False
    # Whether 0.0 may stand for -0.0. Which of them a group or an extreme shows depends on the order of the rows.
    merges_zeros: bool = False
    # Whether it has a correlation that the shell may decline.
    may_be_refused: bool = False

    def sql(self, table: str, hint: str = "") -> str:
        return self.template.replace("@T", table).replace("@M", hint)

    def answer(self, rows: Iterable[Iterable[Value]]) -> Answer:
        """A row of an ordered query starts with its position."""
        answer: Answer = Counter()
        for position, row in enumerate(rows):
            values = [canonical(kind, value, self.merges_zeros) for kind, value in zip(self.kinds, row, strict=True)]
            answer[(position, *values) if self.is_ordered else tuple(values)] += 1
        return answer

    def parse(self, lines: Iterable[bytes]) -> Answer:
        return self.answer(json.loads(line, parse_float=Decimal).values() for line in lines)


def maybe_not(rng: Random) -> str:
    return rng.choice(["", "NOT "])


def sort_key(rng: Random, expression: str) -> str:
    """Always places the NULLs, because the engines' defaults differ."""
    return f"{expression} {rng.choice(['ASC', 'DESC'])} NULLS {rng.choice(['FIRST', 'LAST'])}"


def total_order(rng: Random, names: Sequence[str]) -> str:
    """Sorts by all of the columns, so that only equal rows tie."""
    return ", ".join(sort_key(rng, name) for name in rng.sample(names, len(names)))


def select_list(expressions: Iterable[str], names: Iterable[str]) -> str:
    return ", ".join(f"{expression} AS {name}" for expression, name in zip(expressions, names, strict=True))
