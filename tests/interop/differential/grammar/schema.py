"""The columns of the tables, and the literals of each type. Both draw on few values, so that they often meet."""

from datetime import date, datetime
from decimal import Decimal

from ..kinds import BIGINT, BOOLEAN, DOUBLE, STRING, Kind, Value, literal
from ..values import Column
from .tree import Type

TINYINT = Kind("TINYINT")
INT = Kind("INT")
DATE = Kind("DATE")
TIMESTAMP = Kind("TIMESTAMP")
PRICE = Kind("DECIMAL", precision=8, scale=3)
TENTHS = Kind("DECIMAL", precision=4, scale=1)
LIST = Kind("ARRAY", (BIGINT,))
STRUCT = Kind("STRUCT", (BIGINT, STRING))

INTEGERS = [-2, 0, 1, 2, 2, 3, 6]
DOUBLES = [-1.5, 0.0, 0.25, 1.0, 2.0, 2.5]
PRICES = [Decimal(text) for text in ("-1.255", "0.000", "0.500", "1.995", "2.000", "2.004", "2.450")]
STRINGS = ["", "a", "A", "ab", "a b", "b%", "a\\b", "a\nb", "é", "2", "10", "-1"]
DATES = [date(1969, 12, 31), date(1970, 1, 1), date(2024, 1, 31), date(2024, 2, 29), date(2024, 3, 1)]
TIMESTAMPS = [
    datetime(1969, 12, 31, 23, 59, 58, 500000),
    datetime(2024, 1, 31, 18, 30),
    datetime(2024, 2, 29),
    datetime(2024, 2, 29, 6),
    datetime(2024, 3, 1),
    datetime(2024, 3, 2, 1, 0, 0, 250000),
]
STRUCTS = [{"f0": number, "f1": text} for number, text in [(1, "a"), (2, None), (None, "ab"), (None, None), (2, "a")]]


def edges(bits: int) -> list[int]:
    limit = 1 << (bits - 1)
    return [-limit, -1, 1, 2, limit // 2, limit - 1]


# Numbers a table's rows, so it is unique and never NULL.
ID = Column("id", BIGINT, [])
TYPED_COLUMNS = [
    (Type.INT, ID),
    (Type.INT, Column("a", BIGINT, INTEGERS)),
    (Type.INT, Column("b", INT, INTEGERS)),
    (Type.INT, Column("c", Kind("SMALLINT"), INTEGERS)),
    (Type.INT, Column("e", TINYINT, INTEGERS)),
    (Type.EDGE, Column("e8", TINYINT, edges(8))),
    (Type.EDGE, Column("e32", INT, edges(32))),
    (Type.EDGE, Column("e64", BIGINT, edges(64))),
    (Type.DOUBLE, Column("x", DOUBLE, DOUBLES)),
    (Type.DECIMAL, Column("p", PRICE, PRICES)),
    (Type.DECIMAL, Column("q", TENTHS, [Decimal(text) for text in ("-1.3", "0.0", "0.5", "2.0", "2.5")])),
    (Type.STRING, Column("s", STRING, STRINGS)),
    (Type.BOOL, Column("f", BOOLEAN, [False, False, True, True])),
    (Type.DATE, Column("d", DATE, DATES)),
    (Type.TIMESTAMP, Column("ts", TIMESTAMP, TIMESTAMPS)),
    (Type.TIMESTAMP, Column("tt", TIMESTAMP, TIMESTAMPS)),
    (Type.LIST, Column("l", LIST, [[], [1], [2, 2], [1, 2, 3], [None], [3, None, 0]])),
    (Type.STRUCT, Column("u", STRUCT, STRUCTS)),
]
COLUMNS = [column for _, column in TYPED_COLUMNS]


def exact_literal(kind: Kind, value: Value) -> str:
    """Has exactly this type in both engines."""
    if kind == STRUCT:
        fields = [f"'{name}': {exact_literal(member, (value or {}).get(name))}" for name, member in kind.fields.items()]
        struct = f"{{{', '.join(fields)}}}"
        return struct if value else f"(CASE WHEN false THEN {struct} END)"
    if kind == LIST:
        return f"CAST({str(value).replace('None', 'NULL')} AS BIGINT[])"
    if isinstance(value, int):
        return f"CAST({value} AS {kind})"
    return literal(kind, value)


def literals(kind: Kind, values: list[Value]) -> list[str]:
    return [exact_literal(kind, value) for value in [*values, None]]


# The first of each is what the shrinker tries in place of an expression.
LITERALS = {
    Type.INT: ["1", *map(str, INTEGERS), exact_literal(TINYINT, 2), "CAST(NULL AS INT)"],
    Type.EDGE: ["1", "-1", "127", "128", "-129", "2147483647", "2147483648", "9223372036854775807"],
    Type.DOUBLE: literals(DOUBLE, DOUBLES),
    Type.DECIMAL: literals(PRICE, PRICES) + literals(TENTHS, [Decimal("2.0"), Decimal("2.5")]),
    Type.STRING: literals(STRING, STRINGS),
    Type.BOOL: ["true", "false", "CAST(NULL AS BOOLEAN)"],
    Type.DATE: literals(DATE, DATES),
    Type.TIMESTAMP: literals(TIMESTAMP, TIMESTAMPS),
    Type.INTERVAL: [
        f"INTERVAL '{length}'"
        for length in ("1 day", "24 hours", "6 hours", "-90 minutes", "2 days", "49 hours", "0 seconds", "1.5 seconds")
    ],
    Type.LIST: ["[1]", "[2, NULL]", "[1, 2, 3]", *literals(LIST, [[]])],
    Type.STRUCT: literals(STRUCT, STRUCTS),
}
