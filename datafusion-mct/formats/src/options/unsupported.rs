//! The properties of other engines that ask for rows which we can't give.
//!
//! A table with one of them is refused, since ignoring it would give other rows than that engine
//! does.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::Properties;

use super::foreign::{MAXCOMPUTE_PREFIX, SPARK_PROVIDER};

/// A property that is refused.
pub struct Unsupported {
    /// In lower case. One that ends in a dot stands for all keys that start with it.
    key: &'static str,
    /// What it asks for, in the plural.
    feature: &'static str,
    /// The values, in lower case, under which it changes nothing.
    harmless: &'static [&'static str],
}

const fn refuse(key: &'static str, feature: &'static str) -> Unsupported {
    Unsupported {
        key,
        feature,
        harmless: &[],
    }
}

impl Unsupported {
    const fn unless(self, harmless: &'static [&'static str]) -> Self {
        Self { harmless, ..self }
    }
}

/// Those that are refused in any table.
pub const PROPERTIES: &[Unsupported] = &[
    refuse("transactional", "transactional (ACID) tables").unless(&["false"]),
    refuse("table_type", "Iceberg, Delta and Hudi tables").unless(&[
        "external_table",
        "external",
        "managed_table",
        "hive",
    ]),
    refuse(SPARK_PROVIDER, "tables of this provider")
        .unless(&["csv", "json", "parquet", "orc", "hive"]),
    refuse("storage_handler", "other storage handlers"),
    refuse("avro.schema.", "Avro schemas"),
    refuse("input.regex", "regular expression rows"),
    refuse("projection.enabled", "projected partitions").unless(&["false"]),
    refuse(
        "storage.location.template",
        "partitions with their own location",
    ),
    refuse(
        "hive.exec.default.partition.name",
        "other names for the NULL partition",
    )
    .unless(&["__hive_default_partition__"]),
    // Which files are read.
    refuse("mapred.input.dir.recursive", "skipped subfolders").unless(&["true"]),
    refuse(
        "mapreduce.input.fileinputformat.input.dir.recursive",
        "skipped subfolders",
    )
    .unless(&["true"]),
    refuse("mapred.input.pathfilter.class", "file filters"),
    refuse("mapreduce.input.pathfilter.class", "file filters"),
    refuse("odps.sql.unstructured.file.pattern.", "file filters"),
    // Text.
    refuse("mapred.linerecordreader.maxlength", "skipped long lines").unless(&["2147483647"]),
    refuse(
        "mapreduce.input.linerecordreader.line.maxlength",
        "skipped long lines",
    )
    .unless(&["2147483647"]),
    refuse("odps.sql.text.option.bad.row.skipping", "skipped bad rows").unless(&["rigid"]),
    refuse(
        "hive.serialization.decode.binary.as.base64",
        "raw binary fields",
    )
    .unless(&["true"]),
    refuse(
        "hive.lazysimple.extended_boolean_literal",
        "booleans that can't be spelt t, f, 1 or 0",
    )
    .unless(&["true"]),
    // JSON.
    refuse("mapping.", "JSON key mappings"),
    refuse("case.insensitive", "case-sensitive JSON keys").unless(&["true"]),
    refuse("dots.in.keys", "renamed JSON keys").unless(&["false"]),
    refuse("ignore.malformed.json", "skipped malformed JSON lines").unless(&["false"]),
    refuse("json.binary.format", "raw binary fields").unless(&["base64"]),
    refuse("json.null.empty.line", "rows for blank JSON lines").unless(&["false"]),
    // Parquet and ORC.
    refuse(
        "hive.parquet.timestamp.skip.conversion",
        "times in the reader's zone",
    )
    .unless(&["true"]),
    refuse("parquet.mr.int96.write.zone", "times in the table's zone").unless(&["utc", "gmt"]),
    refuse("parquet.crypto.factory.class", "encrypted columns"),
    refuse("parquet.encryption.", "encrypted columns"),
    refuse("orc.encrypt", "encrypted columns"),
    refuse(
        "orc.force.positional.evolution.level",
        "nested fields that match by position",
    )
    .unless(&["1"]),
    refuse(
        "orc.schema.evolution.case.sensitive",
        "case-sensitive column names",
    )
    .unless(&["false"]),
    refuse(
        "orc.proleptic.gregorian.default",
        "calendars that the files don't name",
    )
    .unless(&["false"]),
    refuse("orc.skip.corrupt.data", "skipped corrupt data").unless(&["false"]),
];

/// Those that are refused in a table that takes Spark's options.
pub const SPARK_OPTIONS: &[Unsupported] = &[
    refuse("pathglobfilter", "file filters").unless(&["*"]),
    refuse("modifiedbefore", "file filters"),
    refuse("modifiedafter", "file filters"),
    refuse("ignorecorruptfiles", "skipped corrupt files").unless(&["false"]),
    refuse("mode", "skipped bad rows").unless(&["permissive", "failfast"]),
    refuse("columnnameofcorruptrecord", "columns for bad rows"),
    refuse("ignoreleadingwhitespace", "trimmed fields").unless(&["false"]),
    refuse("ignoretrailingwhitespace", "trimmed fields").unless(&["false"]),
    refuse("emptyvalue", "other spellings of the empty string"),
    refuse("chartoescapequoteescaping", "second escape characters"),
    refuse("unescapedquotehandling", "other readings of stray quotes")
        .unless(&["stop_at_delimiter", "raise_error"]),
    refuse("nanvalue", "other spellings of NaN").unless(&["nan"]),
    refuse("positiveinf", "other spellings of infinity").unless(&["inf"]),
    refuse("negativeinf", "other spellings of infinity").unless(&["-inf"]),
    refuse("locale", "other locales").unless(&["en-us"]),
    refuse("timezone", "other time zones").unless(&["utc", "gmt", "etc/utc"]),
    refuse("dateformat", "patterns outside 'timestamp.formats'").unless(&["yyyy-mm-dd"]),
    refuse("timestampformat", "patterns outside 'timestamp.formats'"),
    refuse("timestampntzformat", "patterns outside 'timestamp.formats'"),
    refuse("datetimerebasemode", "calendars that the files don't name")
        .unless(&["corrected", "exception"]),
    refuse("int96rebasemode", "calendars that the files don't name")
        .unless(&["corrected", "exception"]),
];

/// The same, but only among a SerDe's properties. Among a table's own, `comment` is its
/// description.
pub const SPARK_SERDE_OPTIONS: &[Unsupported] = &[refuse("comment", "comment lines")];

/// What a property asks for, if that is in the list.
///
/// An empty value turns any off, since a SerDe property can't be removed.
pub fn feature_asked_by(key: &str, value: &str, list: &[Unsupported]) -> Option<&'static str> {
    let value = value.trim().to_lowercase();
    if value.is_empty() {
        return None;
    }
    let key = key.to_lowercase();
    let key = key.strip_prefix(MAXCOMPUTE_PREFIX).unwrap_or(&key);
    let applies = |entry: &&Unsupported| {
        let is_key = key == entry.key || (entry.key.ends_with('.') && key.starts_with(entry.key));
        is_key && !entry.harmless.contains(&value.as_str())
    };
    Some(list.iter().find(applies)?.feature)
}

/// Fails on the first property that asks for something in the list.
pub fn refuse_any(properties: &Properties, list: &[Unsupported]) -> Result<()> {
    for (key, value) in properties.iter() {
        if let Some(feature) = feature_asked_by(key, value, list) {
            bail!(
                Invalid,
                "{} = {}: {feature} are not supported. Leave it out, or set it to ''",
                quoted(key),
                quoted(value)
            );
        }
    }
    Ok(())
}
