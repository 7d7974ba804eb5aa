//! The settings of Hive, MaxCompute and Spark that scripts bring with them.

const PREFIXES: [&str; 6] = ["odps.", "hive.", "mapred.", "mapreduce.", "tez.", "spark."];

/// Other engines' settings that change results, with the values under which they don't.
const CHANGE_RESULTS: [(&str, &[&str]); 36] = [
    (
        "hive.exec.default.partition.name",
        &["__hive_default_partition__"],
    ),
    ("hive.support.quoted.identifiers", &["column"]),
    ("hive.variable.substitute", &["true"]),
    ("hive.default.nulls.last", &["true"]),
    ("hive.default.fileformat", &["parquet"]),
    ("hive.local.time.zone", &["utc"]),
    ("hive.lazysimple.extended_boolean_literal", &["true"]),
    ("hive.mapred.supports.subdirectories", &["true"]),
    ("hive.parquet.timestamp.skip.conversion", &["true"]),
    ("hive.exec.dynamic.partition", &["true"]),
    ("mapred.input.dir.recursive", &["true"]),
    (
        "mapreduce.input.fileinputformat.input.dir.recursive",
        &["true"],
    ),
    ("odps.sql.text.option.bad.row.skipping", &["rigid"]),
    ("hive.exec.orc.skip.corrupt.data", &["false"]),
    ("hive.parquet.date.proleptic.gregorian.default", &["true"]),
    ("hive.serialization.decode.binary.as.base64", &["true"]),
    ("mapred.input.pathfilter.class", &[]),
    ("mapreduce.input.pathfilter.class", &[]),
    ("mapred.linerecordreader.maxlength", &["2147483647"]),
    (
        "mapreduce.input.linerecordreader.line.maxlength",
        &["2147483647"],
    ),
    ("odps.sql.unstructured.file.pattern.black.list", &[]),
    ("odps.sql.unstructured.file.pattern.white.list", &[]),
    ("spark.hadoop.textinputformat.record.delimiter", &[]),
    ("spark.hadoop.orc.force.positional.evolution", &["false"]),
    ("spark.hadoop.parquet.column.index.access", &["false"]),
    ("spark.sql.casesensitive", &["false"]),
    ("spark.sql.files.ignorecorruptfiles", &["false"]),
    (
        "spark.sql.parquet.datetimerebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.parquet.int96rebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.legacy.parquet.datetimerebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.legacy.parquet.int96rebasemodeinread",
        &["corrected", "exception"],
    ),
    ("spark.sql.parquet.fieldid.read.enabled", &["false"]),
    ("spark.sql.parquet.int96timestampconversion", &["false"]),
    ("odps.default.schema", &[]),
    ("spark.sql.session.timezone", &["utc"]),
    ("spark.sql.sources.partitionoverwritemode", &["dynamic"]),
];

/// Whether a setting, in lower case, is another engine's.
pub(super) fn is_of_other_engine(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether that engine would give other results with this value than we do.
pub(super) fn would_change_results(key: &str, value: &str) -> bool {
    let known = CHANGE_RESULTS.iter().find(|(name, _)| *name == key);
    known.is_some_and(|(_, harmless)| !harmless.contains(&value.to_lowercase().as_str()))
}
