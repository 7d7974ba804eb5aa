//! The properties of Hive, Athena, Spark and MaxCompute. Each one that changes rows there is honoured or refused.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};

use super::{FileSpec, StoredAs};

const SPARK_PROVIDER: &str = "spark.sql.sources.provider";
/// MaxCompute hands a key with this prefix to Hadoop's readers, without it.
const MAXCOMPUTE_PREFIX: &str = "mcfed.";

/// A key, or a prefix that ends in a dot; the values under which it changes nothing; and what it asks for.
type Unsupported = (&'static str, &'static [&'static str], &'static str);

const UNSUPPORTED: &[Unsupported] = &[
    ("transactional", &["false"], "transactional (ACID) tables"),
    (
        "table_type",
        &["external_table", "external", "managed_table", "hive"],
        "Iceberg, Delta and Hudi tables",
    ),
    (
        SPARK_PROVIDER,
        &["csv", "json", "parquet", "orc", "hive"],
        "tables of this provider",
    ),
    ("storage_handler", &[], "other storage handlers"),
    ("avro.schema.", &[], "Avro schemas"),
    ("input.regex", &[], "regular expression rows"),
    ("projection.enabled", &["false"], "projected partitions"),
    (
        "storage.location.template",
        &[],
        "partitions with their own location",
    ),
    (
        "hive.exec.default.partition.name",
        &["__hive_default_partition__"],
        "other names for the NULL partition",
    ),
    // Which files are read.
    (
        "mapred.input.dir.recursive",
        &["true"],
        "skipped subfolders",
    ),
    (
        "mapreduce.input.fileinputformat.input.dir.recursive",
        &["true"],
        "skipped subfolders",
    ),
    ("mapred.input.pathfilter.class", &[], "file filters"),
    ("mapreduce.input.pathfilter.class", &[], "file filters"),
    ("odps.sql.unstructured.file.pattern.", &[], "file filters"),
    // Text.
    (
        "mapred.linerecordreader.maxlength",
        &["2147483647"],
        "skipped long lines",
    ),
    (
        "mapreduce.input.linerecordreader.line.maxlength",
        &["2147483647"],
        "skipped long lines",
    ),
    (
        "odps.sql.text.option.bad.row.skipping",
        &["rigid"],
        "skipped bad rows",
    ),
    (
        "hive.serialization.decode.binary.as.base64",
        &["true"],
        "raw binary fields",
    ),
    (
        "hive.lazysimple.extended_boolean_literal",
        &["true"],
        "booleans that can't be spelt t, f, 1 or 0",
    ),
    // JSON.
    ("mapping.", &[], "JSON key mappings"),
    ("case.insensitive", &["true"], "case-sensitive JSON keys"),
    ("dots.in.keys", &["false"], "renamed JSON keys"),
    (
        "ignore.malformed.json",
        &["false"],
        "skipped malformed JSON lines",
    ),
    ("json.binary.format", &["base64"], "raw binary fields"),
    (
        "json.null.empty.line",
        &["false"],
        "rows for blank JSON lines",
    ),
    // Parquet and ORC.
    (
        "hive.parquet.timestamp.skip.conversion",
        &["true"],
        "times in the reader's zone",
    ),
    (
        "parquet.mr.int96.write.zone",
        &["utc", "gmt"],
        "times in the table's zone",
    ),
    ("parquet.crypto.factory.class", &[], "encrypted columns"),
    ("parquet.encryption.", &[], "encrypted columns"),
    ("orc.encrypt", &[], "encrypted columns"),
    (
        "orc.force.positional.evolution.level",
        &["1"],
        "nested fields that match by position",
    ),
    (
        "orc.schema.evolution.case.sensitive",
        &["false"],
        "case-sensitive column names",
    ),
    (
        "orc.proleptic.gregorian.default",
        &["false"],
        "calendars that the files don't name",
    ),
    ("orc.skip.corrupt.data", &["false"], "skipped corrupt data"),
];

/// Options of Spark's data sources, with the properties that mean the same. Of two for one, the first wins.
const SPARK_OPTIONS: [(&str, &str); 8] = [
    ("sep", "field.delim"),
    ("delimiter", "field.delim"),
    ("quote", "quote.delim"),
    ("escape", "escape.delim"),
    ("nullValue", "serialization.null.format"),
    ("encoding", "serialization.encoding"),
    ("charset", "serialization.encoding"),
    ("lineSep", keys::RECORD_DELIMITER),
];

const UNSUPPORTED_SPARK_OPTIONS: &[Unsupported] = &[
    ("pathglobfilter", &["*"], "file filters"),
    ("modifiedbefore", &[], "file filters"),
    ("modifiedafter", &[], "file filters"),
    ("ignorecorruptfiles", &["false"], "skipped corrupt files"),
    ("mode", &["permissive", "failfast"], "skipped bad rows"),
    ("columnnameofcorruptrecord", &[], "columns for bad rows"),
    ("ignoreleadingwhitespace", &["false"], "trimmed fields"),
    ("ignoretrailingwhitespace", &["false"], "trimmed fields"),
    ("emptyvalue", &[], "other spellings of the empty string"),
    ("chartoescapequoteescaping", &[], "second escape characters"),
    (
        "unescapedquotehandling",
        &["stop_at_delimiter", "raise_error"],
        "other readings of stray quotes",
    ),
    ("nanvalue", &["nan"], "other spellings of NaN"),
    ("positiveinf", &["inf"], "other spellings of infinity"),
    ("negativeinf", &["-inf"], "other spellings of infinity"),
    ("locale", &["en-us"], "other locales"),
    ("timezone", &["utc", "gmt", "etc/utc"], "other time zones"),
    (
        "dateformat",
        &["yyyy-mm-dd"],
        "patterns outside 'timestamp.formats'",
    ),
    (
        "timestampformat",
        &[],
        "patterns outside 'timestamp.formats'",
    ),
    (
        "timestampntzformat",
        &[],
        "patterns outside 'timestamp.formats'",
    ),
    (
        "datetimerebasemode",
        &["corrected", "exception"],
        "calendars that the files don't name",
    ),
    (
        "int96rebasemode",
        &["corrected", "exception"],
        "calendars that the files don't name",
    ),
];

impl FileSpec<'_> {
    /// The properties that have no effect with this SerDe, as in Hive, which keeps them after `SET SERDE`.
    pub fn ignored_properties(&self) -> Vec<&'static str> {
        let of_other_serde: &[&str] = match self.stored_as {
            StoredAs::OpenCsv => &[
                "field.delim",
                "quote.delim",
                "escape.delim",
                "serialization.last.column.takes.rest",
            ],
            StoredAs::Textfile | StoredAs::MultiDelimit => &["separatorChar", "escapeChar"],
            _ => &[],
        };
        let all = self.all_properties();
        of_other_serde
            .iter()
            .copied()
            .filter(|key| all.get(key).is_some())
            .collect()
    }

    /// The properties that the table's SerDe reads, under the names that [`super::Format`] knows.
    pub(super) fn reading_properties(&self) -> Properties {
        let given = self.all_properties();
        let mut reading = given.clone();
        let mut default = |key: &str, value: &str| {
            if reading.get(key).is_none() {
                reading.set(key, value);
            }
        };
        let is_on = |key: &str| {
            given
                .get(key)
                .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
        };
        for (key, value) in given.iter() {
            key.strip_prefix(MAXCOMPUTE_PREFIX)
                .into_iter()
                .for_each(|key| default(key, value));
        }
        if self.stored_as == StoredAs::Json && is_on("use.null.for.invalid.data") {
            default(keys::BAD_VALUE, "null");
        }
        if is_on("orc.column.index.access") {
            default("orc.force.positional.evolution", "true");
        }
        if self.takes_spark_options(&given) {
            for (option, key) in SPARK_OPTIONS {
                given
                    .get(option)
                    .into_iter()
                    .for_each(|value| default(key, value));
            }
            let is_spark_csv = spark_provider(&given).is_some_and(|provider| provider == "csv");
            if is_spark_csv {
                default("escape.delim", "\\");
            }
            if self.stored_as != StoredAs::Json && (is_spark_csv || given.get("header").is_some()) {
                default(keys::HEADER_LINES, if is_on("header") { "1" } else { "0" });
            }
        }
        self.ignored_properties()
            .into_iter()
            .for_each(|key| reading.remove(key));
        reading
    }

    /// With Hive's SerDes these keys are mere notes, such as the `delimiter` that Glue's crawlers leave.
    fn takes_spark_options(&self, properties: &Properties) -> bool {
        matches!(self.stored_as, StoredAs::Csv | StoredAs::Tsv)
            || spark_provider(properties).is_some()
    }

    /// Whether another engine's property is refused for this table, or read as one of ours.
    pub fn heeds_foreign(&self, key: &str, value: &str) -> bool {
        let mut options = SPARK_OPTIONS
            .iter()
            .map(|(option, _)| *option)
            .chain(["header"]);
        let is_of_spark = options.any(|option| key.eq_ignore_ascii_case(option))
            || asks_for(key, value, UNSUPPORTED_SPARK_OPTIONS).is_some();
        asks_for(key, value, UNSUPPORTED).is_some()
            || (is_of_spark && self.takes_spark_options(&self.all_properties()))
    }

    /// Refuses what would give other rows in the engine that it comes from.
    pub(super) fn check_supported(&self) -> Result<()> {
        let properties = self.all_properties();
        refuse_any(&properties, UNSUPPORTED)?;
        if self.takes_spark_options(&properties) {
            refuse_any(&properties, UNSUPPORTED_SPARK_OPTIONS)?;
            // Among a table's own properties, this is its description.
            refuse_any(self.serde_properties, &[("comment", &[], "comment lines")])?;
        }
        let format = if self.stored_as == StoredAs::Tsv {
            "csv"
        } else {
            self.stored_as.name()
        };
        if let Some(provider) = spark_provider(&properties).filter(|provider| provider != format) {
            bail!(
                Invalid,
                "Spark reads this table as {provider}, but it is stored as {format}. Write STORED AS {provider}"
            );
        }
        Ok(())
    }
}

/// The data source by which Spark reads the table, unless it uses Hive's SerDe.
fn spark_provider(properties: &Properties) -> Option<String> {
    Some(properties.get(SPARK_PROVIDER)?.to_lowercase())
        .filter(|provider| !matches!(provider.as_str(), "hive" | ""))
}

fn is_named(key: &str, name: &str) -> bool {
    let lower = key.to_lowercase();
    let lower = lower.strip_prefix(MAXCOMPUTE_PREFIX).unwrap_or(&lower);
    lower == name || (name.ends_with('.') && lower.starts_with(name))
}

/// What a property asks for, if that is unsupported. An empty value turns any off, since a SerDe property can't be removed.
fn asks_for(key: &str, value: &str, unsupported: &[Unsupported]) -> Option<&'static str> {
    let value = value.trim().to_lowercase();
    let asks = |(name, harmless, _): &&Unsupported| {
        is_named(key, name) && !harmless.contains(&value.as_str())
    };
    unsupported
        .iter()
        .find(asks)
        .filter(|_| !value.is_empty())
        .map(|(.., what)| *what)
}

fn refuse_any(properties: &Properties, unsupported: &[Unsupported]) -> Result<()> {
    for (key, value) in properties.iter() {
        if let Some(what) = asks_for(key, value, unsupported) {
            bail!(
                Invalid,
                "{} = {}: {what} are not supported. Leave it out, or set it to ''",
                quoted(key),
                quoted(value)
            );
        }
    }
    Ok(())
}
