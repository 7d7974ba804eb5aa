//! The properties of Hive, Athena, Spark and MaxCompute. Each one that changes rows there is
//! honoured or refused.

use mct_common::error::{Result, bail};
use mct_common::properties::{Properties, keys};

use super::FileSpec;
use super::unsupported::{self, feature_asked_by, refuse_any};

/// Names the data source by which Spark reads a table.
pub(super) const SPARK_PROVIDER: &str = "spark.sql.sources.provider";
/// MaxCompute hands a key with this prefix to Hadoop's readers, without it.
pub(super) const MAXCOMPUTE_PREFIX: &str = "mcfed.";
/// Spark's option that says whether the first line is a header.
const SPARK_HEADER: &str = "header";

/// Options of Spark's data sources, with the properties that mean the same. Of two for one, the
/// first wins.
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

impl FileSpec<'_> {
    /// The table's properties that have no effect with its SerDe. Hive keeps them after `SET
    /// SERDE`.
    pub fn ignored_properties(&self) -> Vec<&'static str> {
        let given = self.all_properties();
        let ignored = self
            .stored_as
            .registration()
            .ignored_properties
            .iter()
            .copied();
        ignored.filter(|key| given.get(key).is_some()).collect()
    }

    /// The properties that the table's SerDe reads, under the names that the formats know.
    pub(super) fn reading_properties(&self) -> Properties {
        let registration = self.stored_as.registration();
        let given = self.all_properties();
        let mut reading = given.clone();
        for (key, value) in given.iter() {
            if let Some(key) = key.strip_prefix(MAXCOMPUTE_PREFIX) {
                set_default(&mut reading, key, value);
            }
        }
        for switch in registration.switches {
            if is_true(&given, switch.key) {
                set_default(&mut reading, switch.sets, switch.to);
            }
        }
        if self.takes_spark_options(&given) {
            self.translate_spark_options(&given, &mut reading);
        }
        for key in registration.ignored_properties {
            reading.remove(key);
        }
        reading
    }

    fn translate_spark_options(&self, given: &Properties, reading: &mut Properties) {
        for (option, key) in SPARK_OPTIONS {
            if let Some(value) = given.get(option) {
                set_default(reading, key, value);
            }
        }
        // A table that Spark made has Spark's defaults: a backslash escapes, and there is no
        // header.
        let is_spark_csv = spark_provider(given).is_some_and(|provider| provider == "csv");
        if is_spark_csv {
            set_default(reading, "escape.delim", "\\");
        }
        let has_header_option = self.stored_as.registration().spark_provider != "json";
        if has_header_option && (is_spark_csv || given.get(SPARK_HEADER).is_some()) {
            let lines = if is_true(given, SPARK_HEADER) {
                "1"
            } else {
                "0"
            };
            set_default(reading, keys::HEADER_LINES, lines);
        }
    }

    /// With Hive's SerDes these keys are mere notes, such as the `delimiter` that Glue's crawlers
    /// leave.
    fn takes_spark_options(&self, properties: &Properties) -> bool {
        self.stored_as.registration().takes_spark_options || spark_provider(properties).is_some()
    }

    /// Whether another engine's property is refused for this table, or read as one of ours.
    pub fn heeds_foreign(&self, key: &str, value: &str) -> bool {
        if feature_asked_by(key, value, unsupported::PROPERTIES).is_some() {
            return true;
        }
        let is_of_spark = key.eq_ignore_ascii_case(SPARK_HEADER)
            || SPARK_OPTIONS
                .iter()
                .any(|(option, _)| key.eq_ignore_ascii_case(option))
            || feature_asked_by(key, value, unsupported::SPARK_OPTIONS).is_some();
        is_of_spark && self.takes_spark_options(&self.all_properties())
    }

    /// Refuses what would give other rows in the engine that it comes from.
    pub(super) fn check_supported(&self) -> Result<()> {
        let properties = self.all_properties();
        refuse_any(&properties, unsupported::PROPERTIES)?;
        if self.takes_spark_options(&properties) {
            refuse_any(&properties, unsupported::SPARK_OPTIONS)?;
            refuse_any(self.serde_properties, unsupported::SPARK_SERDE_OPTIONS)?;
        }
        let format = self.stored_as.registration().spark_provider;
        if let Some(provider) = spark_provider(&properties)
            && provider != format
        {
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
    let provider = properties.get(SPARK_PROVIDER)?.to_lowercase();
    (!matches!(provider.as_str(), "hive" | "")).then_some(provider)
}

fn set_default(properties: &mut Properties, key: &str, value: &str) {
    if properties.get(key).is_none() {
        properties.set(key, value);
    }
}

fn is_true(properties: &Properties, key: &str) -> bool {
    properties
        .get(key)
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}
