"""Every deliberate difference from DuckDB, with its reason. Any other difference is a fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Spelling:
    """One meaning, as a form of ours and in DuckDB's words, where {0} is the form's first hole."""

    ours: str
    duckdb: str
    may_overflow: bool = False


# NULL sorts as the greatest value, as in PostgreSQL. DuckDB puts it last in both directions.
NULL_ORDER = "SET default_null_order = 'nulls_last_on_asc_first_on_desc'"

# Integers divide to an integer, and a zero divisor is an error, as in PostgreSQL. DuckDB gives a DOUBLE, or infinity.
INTEGER_DIVISION = Spelling("({int} / nullif({int}, 0))", "({0} // nullif({1}, 0))")

# A rank or a list's length is unsigned. Beside a signed integer it is a DECIMAL, so `rank / total` is a fraction.
SIGNED = "CAST({0} AS BIGINT)"

# A cast to an integer drops the fraction, as in Hive. DuckDB rounds.
DECIMAL_TO_INTEGER = Spelling("CAST({decimal} AS BIGINT)", "CAST(trunc({0}) AS BIGINT)")
DOUBLE_TO_INTEGER = Spelling("CAST({double} AS BIGINT)", "CAST(trunc({0}) AS BIGINT)")

# A regular expression may match any part of a string, as in PostgreSQL. DuckDB's `~` must match all of it.
REGEX_MATCHES = (
    Spelling("({string} ~ {regex})", "regexp_matches({0}, {1})"),
    Spelling("({string} !~ {regex})", "(NOT regexp_matches({0}, {1}))"),
    Spelling("({string} ~* {regex})", "regexp_matches({0}, {1}, 'i')"),
)

# `^` is exclusive or, as in Hive. In DuckDB it is a power.
EXCLUSIVE_OR = Spelling("({int} ^ {int})", "xor({0}, {1})")

# Two NULL lists concatenate to NULL, as in PostgreSQL. DuckDB gives an empty list.
LIST_CONCATENATION = Spelling(
    "array_concat({list}, {list@})", "(CASE WHEN {0} IS NOT NULL OR {1} IS NOT NULL THEN array_concat({0}, {1}) END)"
)

# DuckDB's `least` and `greatest` put 49 hours below one day. Its own `<`, `min` and `max` go by length, as we do.
EXTREME = Spelling("{extreme}({T}, {T})", "list_aggregate([{1}, {2}], if('{0}' = 'least', 'min', 'max'))")

# The aggregates that DataFusion calls first_value and last_value have other names there. And a bare number in any
# aggregate's ORDER BY is an argument's position here, and a constant there, so those keys are in parentheses.
FIRST_AND_LAST = (
    Spelling("first_value({T} ORDER BY ({U}){direction}, ({0}))", "first({0} ORDER BY {1}{2}, {0})"),
    Spelling("last_value({T} ORDER BY ({U}){direction}, ({0}))", "last({0} ORDER BY {1}{2}, {0})"),
)

# Result types are DataFusion's, so `answers` compares values alone: 1 equals 1.0, and a DATE equals its midnight. A sum
# of integers is a BIGINT here, and a literal such as 0.5 is a DOUBLE, so literals with a fraction are cast.
INTEGER_AGGREGATE = Spelling("{0}", "CAST({0} AS BIGINT)")
# DuckDB's sum of decimals has 38 digits, so it rounds any value with a longer fraction that shares a column with it.
DECIMAL_AGGREGATE = Spelling("{0}", "CAST({0} AS DECIMAL(26,12))")

# Those types, and the rows that a plan happens to evaluate, decide whether arithmetic overflows. So a query with one of
# these may fail with an overflow. If it answers, it must agree with DuckDB's arithmetic in 128 bits.
OVERFLOWS = (
    Spelling("({edge} {arithmetic} {edge})", "(CAST({0} AS HUGEINT) {1} {2})", may_overflow=True),
    Spelling("({edge} {arithmetic} {int})", "(CAST({0} AS HUGEINT) {1} {2})", may_overflow=True),
    Spelling("(- {edge})", "(- CAST({0} AS HUGEINT))", may_overflow=True),
    Spelling("abs({edge})", "abs(CAST({0} AS HUGEINT))", may_overflow=True),
)
OVERFLOWING_SUM = Spelling("sum({distinct}{edge})", "sum({0}{1})", may_overflow=True)

# Valid SQL that is refused, as what the error says and what the query has. Each has a plain way round.
REFUSALS = (
    # DataFusion doesn't plan it, and the unnest can go in a subquery.
    ("unnest beside DISTINCT ON", "DISTINCT ON"),
    # DataFusion can't tell a bare key from a side's own in these places, so all its mentions need their tables.
    ("in a subquery that joins on it", "JOIN"),
    ("Ambiguous reference to unqualified field", "NATURAL"),
)
