//! Seeded random rows and predicates, with the values that statistics get wrong.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringViewArray, TimestampMicrosecondArray,
};
use rand::prelude::*;

pub const COLUMNS: &str =
    "(i BIGINT, x DOUBLE, s STRING, d DECIMAL(9,2), day DATE, ts TIMESTAMP) PARTITIONED BY (p INT)";
/// Each with the properties that it needs to hold any of the strings.
pub const FORMATS: [&str; 5] = [
    "STORED AS CSV",
    "ROW FORMAT DELIMITED ESCAPED BY '\\\\' WITH SERDEPROPERTIES ('serialization.escape.crlf' = 'true')",
    "STORED AS JSON",
    "STORED AS PARQUET",
    "STORED AS ORC",
];

fn strings() -> Vec<String> {
    let long = "é".repeat(40);
    ["", "a", "ab", "b,\"c\"\n}\n{", "\\N", "杭州", "\u{10ffff}"]
        .map(String::from)
        .into_iter()
        .chain([format!("{long}a"), format!("{long}b")])
        .collect()
}

/// A column that holds a few of the choices, so that files differ in their bounds.
fn column<T: Clone>(random: &mut StdRng, rows: usize, choices: &[T]) -> Vec<Option<T>> {
    let count = random.random_range(1..4);
    let mut few: Vec<_> = choices
        .choose_multiple(random, count)
        .cloned()
        .map(Some)
        .collect();
    match random.random_range(0..8) {
        0 => few = vec![None],
        1..4 => few.push(None),
        _ => {}
    }
    (0..rows)
        .map(|_| few.choose(random).unwrap().clone())
        .collect()
}

pub fn batch(random: &mut StdRng, rows: usize) -> RecordBatch {
    let floats = [
        f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        -0.0,
        0.0,
        -1.5,
        5.0,
        1e300,
    ];
    let times = [
        -62_135_596_800_000_000,
        -1_000_500,
        0,
        500,
        1000,
        253_402_300_799_999_999,
    ];
    let columns: [(&str, ArrayRef); 7] = [
        (
            "i",
            Arc::new(Int64Array::from(column(
                random,
                rows,
                &[i64::MIN, -3, 0, 1, 2, 5, 9, i64::MAX],
            ))),
        ),
        (
            "x",
            Arc::new(Float64Array::from(column(random, rows, &floats))),
        ),
        (
            "s",
            Arc::new(StringViewArray::from_iter(column(random, rows, &strings()))),
        ),
        (
            "d",
            Arc::new(
                Decimal128Array::from(column(random, rows, &[-999_999_999, -1, 0, 150, 500]))
                    .with_precision_and_scale(9, 2)
                    .unwrap(),
            ),
        ),
        (
            "day",
            Arc::new(Date32Array::from(column(
                random,
                rows,
                &[-719_162, -1, 0, 1, 2_932_896],
            ))),
        ),
        (
            "ts",
            Arc::new(TimestampMicrosecondArray::from(column(
                random, rows, &times,
            ))),
        ),
        (
            "p",
            Arc::new(Int32Array::from(column(random, rows, &[-1, 1, 2, 10]))),
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

pub fn predicate(random: &mut StdRng, depth: usize) -> String {
    if depth > 0 && random.random_bool(0.5) {
        let (left, right) = (predicate(random, depth - 1), predicate(random, depth - 1));
        return [
            format!("({left} AND {right})"),
            format!("({left} OR {right})"),
            format!("NOT ({left})"),
        ]
        .choose(random)
        .unwrap()
        .clone();
    }
    let texts: Vec<String> = strings().iter().map(|text| format!("'{text}'")).collect();
    let operands: [(&[&str], Vec<&str>); 7] = [
        (
            &["i", "CAST(i AS DOUBLE)", "CAST(i AS VARCHAR)"],
            vec!["'-3'", "'0'", "'2'", "'5'", "'9223372036854775807'"],
        ),
        (
            &["x", "-x"],
            vec![
                "0",
                "-0.0",
                "5",
                "-1.5",
                "CAST('NaN' AS DOUBLE)",
                "CAST('inf' AS DOUBLE)",
            ],
        ),
        (&["s"], texts.iter().map(String::as_str).collect()),
        (&["d"], vec!["0", "1.5", "1.505", "5"]),
        (
            &["day"],
            vec!["'1970-01-01'", "DATE '9999-12-31'", "'0001-01-01'"],
        ),
        (
            &["ts"],
            vec![
                "'1970-01-01 00:00:00.0005'",
                "'1970-01-01'",
                "DATE '9999-12-31'",
                "TIMESTAMP '1969-12-31 23:59:58.9995'",
            ],
        ),
        (&["p", "p + 1"], vec!["1", "2", "10", "0"]),
    ];
    let (columns, values) = operands.choose(random).unwrap();
    let (column, value, other) = (
        columns.choose(random).unwrap(),
        values.choose(random).unwrap(),
        values.choose(random).unwrap(),
    );
    match random.random_range(0..13) {
        0 => format!("({column}) IS NULL"),
        1 => format!("({column}) IS NOT NULL"),
        2 => format!("{column} IN ({value}, {other})"),
        3 => format!("{column} BETWEEN {value} AND {other}"),
        4 => format!("(({column}) IS DISTINCT FROM {value})"),
        5 => format!("s {} 'a%'", ["LIKE", "NOT LIKE"].choose(random).unwrap()),
        operator => format!(
            "{column} {} {value}",
            ["=", "<>", "<", "<=", ">", ">=", "="][operator - 6]
        ),
    }
}
