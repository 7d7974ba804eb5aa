//! The Java classes by which Hive's and MaxCompute's DDL names formats.

use mct_common::error::{Result, bail, quoted};
use mct_formats::options::StoredAs;

/// The first class of each format is the one that SHOW CREATE TABLE prints.
const SERDES: [(&str, StoredAs); 13] = [
    (
        "org.apache.hadoop.hive.serde2.OpenCSVSerde",
        StoredAs::OpenCsv,
    ),
    (
        "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
        StoredAs::Textfile,
    ),
    (
        "org.apache.hadoop.hive.serde2.MultiDelimitSerDe",
        StoredAs::MultiDelimit,
    ),
    (
        "org.apache.hadoop.hive.contrib.serde2.MultiDelimitSerDe",
        StoredAs::MultiDelimit,
    ),
    ("org.apache.hive.hcatalog.data.JsonSerDe", StoredAs::Json),
    ("org.apache.hadoop.hive.serde2.JsonSerDe", StoredAs::Json),
    (
        "org.apache.hadoop.hive.contrib.serde2.JsonSerde",
        StoredAs::Json,
    ),
    ("org.openx.data.jsonserde.JsonSerDe", StoredAs::Json),
    (
        "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
        StoredAs::Parquet,
    ),
    ("parquet.hive.serde.ParquetHiveSerDe", StoredAs::Parquet),
    ("org.apache.hadoop.hive.ql.io.orc.OrcSerde", StoredAs::Orc),
    ("com.aliyun.odps.CsvStorageHandler", StoredAs::CsvHandler),
    ("com.aliyun.odps.TsvStorageHandler", StoredAs::TsvHandler),
];

fn refuse<T>(class: &str, what: &str) -> Result<T> {
    let known = [
        "Avro",
        "RCFile",
        "SequenceFile",
        "Columnar",
        "Iceberg",
        "Hudi",
        "Hoodie",
        "Delta",
        "Regex",
        "Symlink",
    ];
    match known
        .iter()
        .find(|name| class.to_lowercase().contains(&name.to_lowercase()))
    {
        Some(&"Columnar") => bail!(
            Invalid,
            "RCFile tables are not supported ({})",
            quoted(class)
        ),
        Some(name) => bail!(
            Invalid,
            "{name} tables are not supported ({})",
            quoted(class)
        ),
        None => bail!(
            Invalid,
            "the {what} {} is not supported. The formats are CSV, TSV, TEXTFILE, JSON, PARQUET and ORC",
            quoted(class)
        ),
    }
}

/// A SerDe's or a storage handler's format.
pub(super) fn of_class(class: &str) -> Result<StoredAs> {
    let found = SERDES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(class.trim()));
    found.map_or_else(
        || refuse(class, "SerDe or storage handler"),
        |(_, format)| Ok(*format),
    )
}

pub(super) fn of_input_format(class: &str) -> Result<StoredAs> {
    match class.trim().rsplit('.').next() {
        Some("TextInputFormat") => Ok(StoredAs::Textfile),
        Some("MapredParquetInputFormat" | "DeprecatedParquetInputFormat") => Ok(StoredAs::Parquet),
        Some("OrcInputFormat") => Ok(StoredAs::Orc),
        _ => refuse(class, "input format"),
    }
}

pub fn class_of(format: StoredAs) -> Option<&'static str> {
    SERDES
        .iter()
        .find(|(_, known)| *known == format)
        .map(|(class, _)| *class)
}
