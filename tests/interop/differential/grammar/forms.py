"""The grammar of expressions, as templates whose holes are filled at random.

{int}     an expression of that type
{int#}    a literal of it
{int@}    a column of it, if there is one
{T} {U}   types that are drawn once for the whole form. Where a form has any type, T is that of its result
{cmp}     one of the WORDS
{0}       the form's first hole again
"""

from . import differences
from .differences import Spelling
from .tree import Type

Form = str | Spelling

WORDS = {
    "cmp": ["=", "=", "<>", "<", "<=", ">", ">="],
    "not": ["", "NOT "],
    "logic": ["AND", "OR"],
    "sign": ["+", "-"],
    "arithmetic": ["+", "-", "*"],
    "bitwise": ["&", "|"],
    "truth": ["TRUE", "FALSE", "NULL", "UNKNOWN"],
    "extreme": ["greatest", "least"],
    "small": ["0", "1", "2", "3"],
    "position": ["1", "2", "3"],
    "fraction": ["2.0", "2.00", "2.5", "0.5", "-1.3", "2.45", "1.995", "2"],
    "integer_type": ["TINYINT", "SMALLINT", "INT", "BIGINT"],
    "decimal_type": ["DECIMAL(16,0)", "DECIMAL(16,1)", "DECIMAL(16,2)", "DECIMAL(24,5)"],
    "like": ["'a%'", "'%b'", "'%'", "'_'", "'a_b'", "'%a%'", "''", "'A'", "'%%'", "'_%'", "'b!%'", "NULL"],
    "regex": [
        "'.*'",
        "'^a'",
        "'b$'",
        "'^a$'",
        "'^(a|ab)$'",
        "'a|2'",
        "'a.b'",
        r"'a\\b'",
        r"'\d+'",
        "''",
        "'^$'",
        "'^.*$'",
    ],
    # DuckDB takes these for regular expressions, so they have none of `%`, `_` and `.`.
    "similar": ["'a'", "'a|ab'", "'(a|b)*'", "'[0-9]+'", "'ab?'", "''"],
    "date_part": ["year", "quarter", "month", "week", "day", "dow", "doy"],
    "time_part": ["year", "day", "hour", "minute"],
    "unit": ["'year'", "'month'", "'week'", "'day'", "'hour'", "'minute'", "'second'"],
    "calendar_step": ["INTERVAL '1' MONTH", "INTERVAL '1' YEAR", "INTERVAL '2' DAY"],
    "distinct": ["", "", "DISTINCT "],
    "direction": ["", "", " DESC", " DESC", " NULLS FIRST", " ASC NULLS LAST", " DESC NULLS LAST", " DESC NULLS FIRST"],
    "nulls": ["", "", " IGNORE NULLS"],
    "min_or_max": ["min", "max"],
    "lag_or_lead": ["lag", "lead"],
    "first_or_last": ["first_value", "last_value"],
}

ANY_TYPE: list[Form] = [
    "(CASE WHEN {bool} THEN {T} END)",
    "(CASE WHEN {bool} THEN {T} ELSE {T} END)",
    "(CASE WHEN {bool} THEN NULL WHEN {bool} THEN {T} ELSE {T} END)",
    "(CASE {U} WHEN {U} THEN {T} WHEN {U#} THEN {T} END)",
    "coalesce({T}, {T})",
]
ANY_FLAT_TYPE: list[Form] = ["nullif({T}, {T})", differences.EXTREME]

COMPARISONS: list[Form] = ["({T} {cmp} {T})", "({T@} {cmp} {T#})", "({T#} {cmp} {T@})", "({T} IS {not}NULL)"]
LOGIC: list[Form] = ["({bool} {logic} {bool})", "({bool} {logic} {bool})", "(NOT {bool})"]

SCALARS: dict[Type, list[Form]] = {
    Type.BOOL: [
        *COMPARISONS * 5,
        *LOGIC * 3,
        *differences.REGEX_MATCHES,
        "({bool} IS {not}{truth})",
        "({bool} {logic} NULL)",
        "({bool#} {logic} {bool})",
        "({T} {cmp} NULL)",
        "({T} {cmp} {0})",
        "({bool} {logic} (NOT {0}))",
        "(({bool} AND {bool}) OR ({0} AND {bool}))",
        "({T@} {cmp} {T#} {logic} {T#} {cmp} {0})",
        "({T@} = {T#} {logic} {1} {cmp} {0})",
        "({T} {not}BETWEEN {T} AND {T})",
        "({T} {not}IN ({T}, {T}))",
        "({T} {not}IN ({T#}, NULL))",
        "({T} {not}IN ({T#}, {T#}, {T#}, {T#}, {T#}))",
        "({T@} {not}IN ({T#}, {T#}) {logic} {0} {not}IN ({T#}, {T#}, {T#}, {T#}))",
        "({T} IS {not}DISTINCT FROM {T})",
        "({T} IS {not}DISTINCT FROM {T} {logic} {bool})",
        "(NOT {T} IS {not}DISTINCT FROM {T})",
        "({int} {cmp} {decimal})",
        "({int} {cmp} {double})",
        "({int} {cmp} {edge})",
        "({int} {cmp} {fraction})",
        "({decimal} {cmp} {fraction})",
        "({date} {cmp} {timestamp})",
        "(CAST({decimal@} AS {decimal_type}) {cmp} {fraction})",
        "(TRY_CAST({edge@} AS {integer_type}) {cmp} {edge#})",
        "(CAST({timestamp@} AS DATE) {cmp} {date#})",
        "(CAST({date@} AS TIMESTAMP) {cmp} {timestamp#})",
        "(CAST({timestamp} AS TIME) {cmp} TIME '06:00:00')",
        "(date_trunc({unit}, {timestamp@}) {cmp} {timestamp#})",
        "(extract(year FROM {date@}) {cmp} 2024)",
        "(floor({double@}) {cmp} {int#})",
        "({string} {not}LIKE {like})",
        "({string} {not}ILIKE {like})",
        "({string} {not}SIMILAR TO {similar})",
        "starts_with({string}, {string})",
        "({list} IS {not}NULL)",
        "({struct} IS {not}NULL)",
        "array_has({list}, {int})",
        "array_has_any({list}, {list})",
        "CAST({int} AS BOOLEAN)",
    ],
    Type.INT: [
        *["({int} {sign} {int})"] * 4,
        differences.INTEGER_DIVISION,
        differences.DECIMAL_TO_INTEGER,
        differences.DOUBLE_TO_INTEGER,
        differences.EXCLUSIVE_OR,
        "(CAST({int} AS BIGINT) * ({int} % 10))",
        "({int} * {small})",
        "({int} % {position})",
        "({edge} % 7)",
        "(- {int})",
        "abs({int})",
        "({int} {bitwise} {int})",
        "({int} {bitwise} (- {0}))",
        "({int} >> {small})",
        "CAST({int} % 10 AS {integer_type})",
        "CAST({bool} AS INT)",
        "TRY_CAST({string@} AS INT)",
        "length({string})",
        "strpos({string}, {string})",
        "extract({date_part} FROM {date})",
        "extract({time_part} FROM {timestamp})",
        "({date} - {date})",
        "({list})[{position}]",
        "({list})[-1]",
        differences.SIGNED.format("array_length({list})"),
        differences.SIGNED.format("array_position({list}, {int})"),
        "(array_length({list}) - array_length({list}))",
        "({struct})['f0']",
        "({struct@})['f0']",
    ],
    Type.EDGE: [
        *differences.OVERFLOWS,
        "TRY_CAST({edge} AS {integer_type})",
        "({edge} {bitwise} {edge})",
    ],
    Type.DOUBLE: [
        "({double} {arithmetic} {double@})",
        "({double} {sign} {int})",
        "({double} / 2)",
        "(- {double})",
        "abs({double})",
        "floor({double})",
        "ceil({double})",
        "round({double})",
        "CAST({int} AS DOUBLE)",
        "(extract(epoch FROM {interval}) % 64)",
    ],
    Type.DECIMAL: [
        "({decimal} {sign} {decimal})",
        "({decimal} {sign} {int})",
        "({decimal@} * {decimal#})",
        "({decimal} % 2)",
        "(- {decimal})",
        "abs({decimal})",
        "floor({decimal})",
        "ceil({decimal})",
        "round({decimal}, {small})",
        "CAST({decimal} AS {decimal_type})",
        "CAST({int} AS {decimal_type})",
    ],
    Type.STRING: [
        "({string} || {string})",
        "concat({string}, {string})",
        "upper({string})",
        "lower({string})",
        "trim({string})",
        "reverse({string})",
        "substr({string}, {position}, {small})",
        "left({string}, {int#})",
        "right({string}, {int#})",
        "replace({string}, {string}, {string})",
        "lpad({string}, {small}, 'x')",
        "split_part({string}, 'a', {position})",
        "CAST({int} AS STRING)",
        "CAST({bool} AS STRING)",
        "({struct})['f1']",
    ],
    Type.DATE: [
        "({date} {sign} CAST({int} % 100 AS INT))",
        "CAST({timestamp} AS DATE)",
        "CAST({date} {sign} {calendar_step} AS DATE)",
    ],
    Type.TIMESTAMP: [
        "({timestamp} {sign} {interval})",
        "({timestamp} {sign} {calendar_step})",
        "CAST({date} {sign} {interval} AS TIMESTAMP)",
        "CAST({date} AS TIMESTAMP)",
        "date_trunc({unit}, {timestamp})",
    ],
    Type.INTERVAL: [
        *["({timestamp} - {timestamp})"] * 4,
        "({interval} {sign} {interval})",
        "(- {interval})",
    ],
    Type.LIST: [
        "[{int}, {int}]",
        "array_append({list}, {int})",
        "array_prepend({int}, {list})",
        differences.LIST_CONCATENATION,
        "array_reverse({list})",
        "({list})[{position}:{position}]",
    ],
    Type.STRUCT: ["{{'f0': CAST({int} AS BIGINT), 'f1': {string} }}"],
}

# Keys to group or sort by. Each has a column, because a bare number there is a position in the select list.
KEYS: dict[Type, list[Form]] = {
    Type.INT: ["({0} % 2)", "(- {0})", "({0} + 1)", "abs({0})", "coalesce({0}, 0)"],
    Type.DECIMAL: ["CAST({0} AS {decimal_type})"],
    Type.DOUBLE: ["floor({0})", "(- {0})"],
    Type.STRING: ["lower({0})", "substr({0}, 1, 1)"],
    Type.TIMESTAMP: ["date_trunc({unit}, {0})"],
}

# These don't depend on the order of the rows, so they also serve over any window.
AGGREGATES: dict[Type, list[Form]] = {
    Type.INT: [
        *["count(*)", "count({distinct}{U})", "sum({distinct}{int})"] * 3,
        "bit_and({int})",
        "bit_or({int})",
        "bit_xor({distinct}{int})",
    ],
    Type.EDGE: [differences.OVERFLOWING_SUM],
    Type.DOUBLE: [
        "sum({distinct}{double})",
        "avg({distinct}{int})",
        "avg({double})",
        "median({distinct}{double})",
        "var_pop({int} % 10)",
        "stddev_samp({double@})",
        "covar_pop({distinct}{int} % 10, {double@})",
    ],
    Type.DECIMAL: ["sum({distinct}{decimal})"],
    Type.BOOL: ["bool_and({bool})", "bool_or({bool})"],
}
EXTREME = "{min_or_max}({distinct}{T})"
ORDERED_AGGREGATES: dict[Type, list[Form]] = {
    Type.STRING: [
        "string_agg({string}, ',' ORDER BY ({U}){direction}, ({0}))",
        "string_agg(DISTINCT {string}, ',' ORDER BY ({0}){direction})",
    ],
    Type.LIST: [
        "array_agg({int} ORDER BY ({U}){direction}, ({0}))",
        "array_agg(DISTINCT {int} ORDER BY ({0}){direction})",
    ],
}

# Rows that tie get one value from these.
RANKS: dict[Type, list[Form]] = {Type.INT: ["rank()", "dense_rank()"], Type.DOUBLE: ["percent_rank()", "cume_dist()"]}
# The rest need a total order.
NUMBERINGS: list[Form] = ["row_number()", "row_number()", "ntile({position})"]
NEIGHBOURS: list[Form] = ["{lag_or_lead}({T}{nulls})", "{lag_or_lead}({T}, {small}{nulls})"]
NEIGHBOUR_OR_DEFAULT = "{lag_or_lead}(CAST({int} AS BIGINT), {position}, {int#})"
FRAME_VALUES: list[Form] = ["{first_or_last}({T}{nulls})", "nth_value({T}, {position}{nulls})"]
FRAME_LISTS: dict[Type, list[Form]] = {Type.LIST: ["array_agg({int})"], Type.STRING: ["string_agg({string}, ',')"]}
