//! Tables with an application's own Arrow schema, checked against Arrow's readers and writers.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{cast, concat, concat_batches, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::{csv, json};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use mct_common::error::Result;
use mct_common::properties::Properties;
use mct_common::types::{Column, ColumnType};

use crate::options::{FileSpec, StoredAs};
use crate::{ColumnBuilder, Decoder, Encoder, Fetched, Input, ReadPlan, Spelling, WritePlan};

/// Types, each with some of its values as JSON.
const SAMPLES: &[(&str, &str)] = &[
    ("Utf8", r#""a", "b,c""#),
    ("LargeUtf8", r#""a", "é""#),
    ("UInt8", "0, 255"),
    ("UInt16", "1, 65535"),
    ("UInt32", "1, 4294967295"),
    ("UInt64", "1, 18446744073709551615"),
    ("Float16", "1.5, -0.1"),
    ("Date32", r#""2024-02-29", 20240102"#),
    ("Date64", r#""2024-02-29", "1960-01-01""#),
    ("Timestamp(s)", r#""2024-01-02T03:04:05", 7"#),
    (
        "Timestamp(ms)",
        r#""2024-01-02T03:04:05.678+01:00", 1700000000000"#,
    ),
    (r#"Timestamp(s, "+08:00")"#, r#""2024-01-02T03:04:05", 7"#),
    (
        r#"Timestamp(ns, "America/New_York")"#,
        r#""2024-07-02 03:04:05.000000006", "2024-11-03T05:30:00Z""#,
    ),
    ("Time32(s)", r#""01:02:03", 5"#),
    ("Time32(ms)", r#""01:02:03.004", 5"#),
    ("Time64(ns)", r#""01:02:03.000000004", 5"#),
    ("Duration(ms)", "1500, -2"),
    ("Decimal32(5, 2)", "1.25, -999.99"),
    ("Decimal64(15, 2)", "1.25, -3"),
    ("Decimal256(20, 2)", "1.25, -3"),
    (
        "Decimal256(50, 2)",
        "1.25, -123456789012345678901234567890123456789012345.67",
    ),
    ("Binary", r#""6162", "63""#),
    ("BinaryView", r#""6162", "63""#),
    ("LargeBinary", r#""6162", "63""#),
    ("FixedSizeBinary(2)", r#""6162", "6364""#),
    ("Null", "null, null"),
    ("List(non-null UInt8, field: 'element')", "[1, 2], []"),
    ("LargeList(Timestamp(s))", "[1, null], []"),
    ("FixedSizeList(2 x non-null Float32)", "[1, 2], [3, 4]"),
    (
        r#"Struct("a": Utf8View, "A": non-null Time32(s))"#,
        r#"{"A": 1, "a": "x"}, {"A": 2}"#,
    ),
    (
        r#"Map("kv": non-null Struct("K": non-null Utf8, "V": UInt16), unsorted)"#,
        r#"{"a": 1, "b": null}, {}"#,
    ),
];

/// Types that Arrow's JSON reader lacks, each with some of its values as text.
const OTHER_SAMPLES: &[(&str, [&str; 2])] = &[
    ("Dictionary(UInt16, Utf8)", ["a", "b"]),
    ("Dictionary(Int32, Utf8)", ["a", "b"]),
    ("Dictionary(Int8, UInt32)", ["1", "2"]),
    ("Interval(YearMonth)", ["14 months", "-1 months"]),
    (
        "Interval(DayTime)",
        ["1 days 0.5 seconds", "-2 days -61.25 seconds"],
    ),
    (
        "Interval(MonthDayNano)",
        ["1 months 2 days 3 nanoseconds", "0 days"],
    ),
];

fn batch_of(values: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("Value", values, true)]).unwrap()
}

fn schema_of(data_type: &str) -> Arc<Schema> {
    Arc::new(Schema::new(vec![Field::new(
        "Value",
        data_type.parse().unwrap(),
        true,
    )]))
}

fn json_lines(values: &str) -> String {
    let values: Vec<&serde_json::value::RawValue> =
        serde_json::from_str(format!("[{values}, null]").leak()).unwrap();
    values
        .iter()
        .map(|value| format!("{{\"Value\": {value}}}\n"))
        .collect()
}

fn arrow_json(schema: &Arc<Schema>, text: &[u8]) -> RecordBatch {
    let mut reader = json::ReaderBuilder::new(Arc::clone(schema))
        .build(text)
        .unwrap();
    reader.next().unwrap().unwrap()
}

fn arrow_parquet(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// A batch of each type, with a NULL in its last row.
fn samples() -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    for (data_type, values) in SAMPLES {
        // That day is beyond the years that text can hold.
        let values = values.replace("20240102", "19000");
        batches.push(arrow_json(
            &schema_of(data_type),
            json_lines(&values).as_bytes(),
        ));
    }
    for (data_type, [first, second]) in OTHER_SAMPLES {
        let texts = StringArray::from(vec![Some(*first), Some(*second), None]);
        batches.push(batch_of(cast(&texts, &data_type.parse().unwrap()).unwrap()));
    }
    batches
}

/// Also repeats a batch's rows until a row group of them is decoded page by page.
fn small_and_large(batch: &RecordBatch) -> [RecordBatch; 2] {
    let rows: UInt32Array = (0..3000).map(|row| row % batch.num_rows() as u32).collect();
    [
        batch.clone(),
        batch_of(take(batch.column(0), &rows, None).unwrap()),
    ]
}

fn with_table<T>(
    stored_as: StoredAs,
    schema: &Arc<Schema>,
    run: impl FnOnce(FileSpec<'_>) -> T,
) -> T {
    let columns: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| Column::exactly(field))
        .collect();
    run(FileSpec {
        stored_as,
        columns: &columns,
        partition_columns: &[],
        serde_properties: &Properties::default(),
        properties: &Properties::default(),
        exact_schema: Some(schema),
    })
}

fn read_plan(stored_as: StoredAs, schema: &Arc<Schema>) -> ReadPlan {
    let projection = (0..schema.fields().len()).collect();
    with_table(stored_as, schema, |table| {
        table.read_plan(projection, 8192).unwrap()
    })
}

fn read_by(plan: ReadPlan, schema: &Arc<Schema>, file: &[u8]) -> Result<RecordBatch> {
    let mut decoder = Decoder::new(Arc::new(plan));
    decoder.open(Input::File(Bytes::copy_from_slice(file)), "file")?;
    let mut batches = Vec::new();
    while decoder.advance()?.is_some() {
        batches.push(RecordBatch::try_new(Arc::clone(schema), decoder.flush()?)?);
    }
    Ok(concat_batches(schema, &batches)?)
}

fn read(stored_as: StoredAs, schema: &Arc<Schema>, file: &[u8]) -> Result<RecordBatch> {
    read_by(read_plan(stored_as, schema), schema, file)
}

fn write(stored_as: StoredAs, batch: &RecordBatch) -> Result<Vec<u8>> {
    let plan = with_table(stored_as, batch.schema_ref(), WritePlan::new)?;
    let mut encoder = plan.encoder()?;
    encoder.write(batch)?;
    encoder.finish()
}

fn type_of(batch: &RecordBatch) -> &DataType {
    batch.column(0).data_type()
}

fn is_in_parquet(batch: &RecordBatch) -> bool {
    type_of(batch).to_string() != "Interval(MonthDayNano)"
}

#[track_caller]
fn assert_reads_as(read: Result<RecordBatch>, expected: &RecordBatch) {
    let read = read.unwrap_or_else(|error| panic!("{}: {error}", type_of(expected)));
    assert_eq!(&read, expected);
}

#[test]
fn json_reads_as_in_arrow() {
    for (data_type, values) in SAMPLES {
        let schema = schema_of(data_type);
        let text = json_lines(values);
        let expected = arrow_json(&schema, text.as_bytes());
        assert_reads_as(read(StoredAs::Json, &schema, text.as_bytes()), &expected);
    }
}

#[test]
fn written_json_reads_back_here_and_in_arrow() {
    for (index, batch) in samples().iter().enumerate() {
        let file = write(StoredAs::Json, batch).unwrap();
        assert_reads_as(read(StoredAs::Json, batch.schema_ref(), &file), batch);
        if index < SAMPLES.len() {
            assert_eq!(&arrow_json(batch.schema_ref(), &file), batch);
        }
    }
}

#[test]
fn csv_passes_both_ways_between_here_and_arrow() {
    let arrow_csv = |schema: &Arc<Schema>, text: &[u8]| {
        csv::ReaderBuilder::new(Arc::clone(schema))
            .build(text)
            .unwrap()
            .next()
            .unwrap()
    };
    let mut compared = 0;
    for batch in samples() {
        let schema = batch.schema_ref();
        if type_of(&batch).is_nested() {
            let error = write(StoredAs::Csv, &batch).unwrap_err();
            assert!(error.to_string().contains("can't hold the type"), "{error}");
            continue;
        }
        let file = write(StoredAs::Csv, &batch).unwrap();
        assert_reads_as(read(StoredAs::Csv, schema, &file), &batch);
        // Arrow's reader lacks some types.
        if let Ok(by_arrow) = arrow_csv(schema, &file) {
            assert_eq!(by_arrow, batch);
            let mut writer = csv::WriterBuilder::new()
                .with_header(false)
                .build(Vec::new());
            writer.write(&batch).unwrap();
            assert_reads_as(read(StoredAs::Csv, schema, &writer.into_inner()), &batch);
            compared += 1;
        }
    }
    assert_eq!(compared, 22);
}

#[test]
fn parquet_passes_both_ways_between_here_and_arrow() {
    for batch in samples().iter().flat_map(small_and_large) {
        if !is_in_parquet(&batch) {
            let error = write(StoredAs::Parquet, &batch).unwrap_err();
            assert!(error.to_string().contains("can't hold the type"), "{error}");
            continue;
        }
        assert_reads_as(
            read(
                StoredAs::Parquet,
                batch.schema_ref(),
                &arrow_parquet(&batch),
            ),
            &batch,
        );
        let file = Bytes::from(write(StoredAs::Parquet, &batch).unwrap());
        let reader = ParquetRecordBatchReaderBuilder::try_new(file)
            .unwrap()
            .with_batch_size(8192);
        assert_eq!(reader.build().unwrap().next().unwrap().unwrap(), batch);
    }
}

#[test]
fn copies_keep_every_type() {
    for batch in samples().iter().flat_map(small_and_large) {
        let mut encoder = Encoder::parquet(batch.schema(), Default::default()).unwrap();
        encoder.write(&batch).unwrap();
        let plan = ReadPlan {
            format: crate::parquet_by_position(),
            rules: Arc::default(),
            ..read_plan(StoredAs::Parquet, batch.schema_ref())
        };
        assert_reads_as(
            read_by(plan, batch.schema_ref(), &encoder.finish().unwrap()),
            &batch,
        );
    }
}

#[test]
fn orc_reads_back_or_refuses_the_type() {
    for batch in samples() {
        let file = write(StoredAs::Orc, &batch);
        if matches!(
            type_of(&batch),
            DataType::Duration(_) | DataType::Interval(_)
        ) {
            assert!(
                file.unwrap_err()
                    .to_string()
                    .contains("ORC can't hold the type")
            );
        } else {
            assert_reads_as(
                read(StoredAs::Orc, batch.schema_ref(), &file.unwrap()),
                &batch,
            );
        }
    }
}

#[test]
fn partition_values_read_back() {
    for batch in samples().iter().filter(|batch| !type_of(batch).is_nested()) {
        let plan = read_plan(StoredAs::Csv, batch.schema_ref());
        let spelling = Spelling::for_table(batch.column(0), &plan.rules).unwrap();
        let mut builder = ColumnBuilder::new(&plan.columns[0].kind, &plan.rules);
        for row in 0..2 {
            let mut text = Vec::new();
            spelling.write(row, &mut text).unwrap();
            builder.push_text(&text).unwrap();
        }
        builder.push_null();
        assert_eq!(&builder.finish().unwrap(), batch.column(0));
    }
}

#[test]
fn a_parquet_column_of_another_type_converts_as_by_a_cast() {
    for (from, to) in [
        ("Timestamp(s)", "Timestamp(ms)"),
        ("Timestamp(ms)", r#"Timestamp(ms, "+08:00")"#),
        (r#"Timestamp(s, "+08:00")"#, r#"Timestamp(µs, "UTC")"#),
        ("Duration(s)", "Duration(ms)"),
        ("Int64", "Timestamp(µs)"),
        ("Int64", "UInt8"),
        ("UInt8", "Decimal256(40, 1)"),
        ("Int64", "Dictionary(Int8, Int32)"),
    ] {
        let stored = cast(&Int64Array::from(vec![1, 200]), &from.parse().unwrap()).unwrap();
        let expected = batch_of(cast(&stored, &to.parse().unwrap()).unwrap());
        let file = arrow_parquet(&batch_of(stored));
        assert_reads_as(
            read(StoredAs::Parquet, expected.schema_ref(), &file),
            &expected,
        );
    }
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    for (data_type, value) in [
        ("UInt8", "256"),
        ("UInt64", "-1"),
        ("Float16", "1e9"),
        ("Decimal32(3, 1)", "100"),
        ("FixedSizeBinary(2)", r#""61""#),
        ("FixedSizeList(2 x Int32)", "[1]"),
        ("List(non-null Int32)", "[null]"),
        (
            r#"Timestamp(s, "America/New_York")"#,
            r#""2024-03-10 02:30:00""#,
        ),
    ] {
        let error = read(
            StoredAs::Json,
            &schema_of(data_type),
            json_lines(value).as_bytes(),
        )
        .unwrap_err();
        assert!(error.to_string().contains("n't fit the type"), "{error}");
    }
    let negative = arrow_parquet(&batch_of(Arc::new(Int64Array::from(vec![-1]))));
    let error = read(StoredAs::Parquet, &schema_of("UInt64"), &negative).unwrap_err();
    assert!(
        error.to_string().contains("doesn't fit the type UInt64"),
        "{error}"
    );
}

#[test]
fn names_match_in_their_own_case_first() {
    let number = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    let batch = |columns: [(&str, i64); 3]| {
        RecordBatch::try_from_iter_with_nullable(
            columns.map(|(name, value)| (name, number(value), true)),
        )
        .unwrap()
    };
    let stored = batch([("A", 1), ("b", 2), ("a", 3)]);
    let expected = batch([("a", 3), ("A", 1), ("B", 2)]);
    for (stored_as, file) in [
        (StoredAs::Parquet, arrow_parquet(&stored)),
        (StoredAs::Orc, write(StoredAs::Orc, &stored).unwrap()),
        (StoredAs::Json, write(StoredAs::Json, &stored).unwrap()),
        (StoredAs::Csv, b"A,b,a\n1,2,3\n".to_vec()),
    ] {
        assert_reads_as(read(stored_as, expected.schema_ref(), &file), &expected);
        let only_first = expected.project(&[0]).unwrap();
        let plan = ReadPlan {
            projection: vec![0],
            ..read_plan(stored_as, expected.schema_ref())
        };
        assert_reads_as(read_by(plan, only_first.schema_ref(), &file), &only_first);
    }
}

#[test]
fn parquet_is_written_with_not_null_and_refuses_a_null_there() {
    let schema = Arc::new(Schema::new(vec![Field::new(
        "Value",
        DataType::Int64,
        false,
    )]));
    let plan = with_table(StoredAs::Parquet, &schema, WritePlan::new).unwrap();
    let mut encoder = plan.encoder().unwrap();
    let error = encoder
        .write(&batch_of(new_null_array(&DataType::Int64, 1)))
        .unwrap_err();
    assert!(error.to_string().contains("NOT NULL"), "{error}");
    let file = Bytes::from(encoder.finish().unwrap());
    assert_eq!(
        ParquetRecordBatchReaderBuilder::try_new(file)
            .unwrap()
            .schema(),
        &schema
    );
}

#[test]
fn parquet_is_decoded_straight_to_the_declared_type_and_has_its_bounds() {
    for batch in samples().iter().filter(|batch| is_in_parquet(batch)) {
        let plan = Arc::new(read_plan(StoredAs::Parquet, batch.schema_ref()));
        let bytes = Fetched::whole(arrow_parquet(batch).into());
        let file = crate::parquet::ParquetFormat::default()
            .parse_file(&plan, bytes, &mut Default::default())
            .unwrap();
        if type_of(batch).to_string() != "Dictionary(Int8, UInt32)" {
            assert_eq!(file.fields()[0].data_type(), type_of(batch));
        }
        if ColumnType::exactly(type_of(batch)).is_ordered() && !type_of(batch).is_decimal() {
            let bounds = &file.bounds(["Value"], true, false).columns["Value"];
            let sorted =
                datafusion::arrow::compute::sort(&batch.column(0).slice(0, 2), None).unwrap();
            assert_eq!(&concat(&[&bounds.min, &bounds.max]).unwrap(), &sorted);
        }
    }
}

#[test]
fn the_fingerprint_of_arrow_types_never_changes() {
    // Arrow's types are spelled by their `Display`, which a new version of Arrow could change.
    let fields = samples()
        .into_iter()
        .map(|batch| batch.schema().field(0).clone());
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let found = with_table(StoredAs::Parquet, &schema, |table| {
        table.fingerprint().unwrap()
    });
    assert_eq!(found, "3bf1d8dab32e613f");
}
