//! Table and SerDe properties: their names, and the check that none is silently ignored.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{Result, bail, nearest, quoted};
use crate::secrets::{self, REDACTED, is_secret};

/// The names of the properties that several modules read.
pub mod keys {
    pub const CACHE_MODE: &str = "metadata.cache.mode";
    pub const STALENESS: &str = "metadata.staleness.seconds";
    pub const CRON_EXPRESSION: &str = "metadata.crontab.expression";
    pub const CRON_TIMEZONE: &str = "metadata.crontab.timezone";
    pub const STATISTICS_COLUMNS: &str = "metadata.statistics.columns";
    pub const GRACE: &str = "metadata.retention.grace.seconds";
    pub const GENERATION: &str = "metadata.generation";
    pub const BAD_VALUE: &str = "mct.bad.value";
    pub const AUTO_UPKEEP: &str = "mct.upkeep.enabled";
    pub const AUTO_COMPACT: &str = "mct.compaction.enabled";
    pub const COMPACT_ORDER: &str = "mct.compaction.sort.order";
    pub const HEADER_LINES: &str = "skip.header.line.count";
    pub const FOOTER_LINES: &str = "skip.footer.line.count";
    pub const RECORD_DELIMITER: &str = "textinputformat.record.delimiter";
    pub const MISMATCH_MODE: &str = "odps.sql.text.schema.mismatch.mode";
    pub const TIME_FORMATS: &str = "timestamp.formats";
    pub const ROLE_ARN: &str = "odps.properties.rolearn";
}

/// The prefixes under which every key must be one that we know.
const CLOSED_PREFIXES: [&str; 3] = ["metadata.", "mct.", "odps.text.option."];

/// The prefixes of the keys that only a cached table may have.
const CACHE_PREFIXES: [&str; 3] = ["metadata.", "mct.upkeep.", "mct.compaction."];

/// The table and SerDe properties that have an effect, for editors and prompts to complete.
pub const PROPERTIES: &[&str] = &[
    keys::HEADER_LINES,
    keys::FOOTER_LINES,
    keys::RECORD_DELIMITER,
    keys::MISMATCH_MODE,
    keys::TIME_FORMATS,
    "field.delim",
    "collection.delim",
    "mapkey.delim",
    "line.delim",
    "escape.delim",
    "separatorChar",
    "quoteChar",
    "escapeChar",
    "serialization.encoding",
    "serialization.escape.crlf",
    "serialization.last.column.takes.rest",
    "serialization.null.format",
    "use.null.for.invalid.data",
    "mcfed.orc.schema.resolution",
    "orc.column.index.access",
    "orc.compress",
    "orc.force.positional.evolution",
    "parquet.column.index.access",
    "parquet.compression",
    keys::CACHE_MODE,
    keys::STALENESS,
    keys::CRON_EXPRESSION,
    keys::CRON_TIMEZONE,
    keys::STATISTICS_COLUMNS,
    keys::GRACE,
    keys::GENERATION,
    keys::BAD_VALUE,
    keys::AUTO_UPKEEP,
    keys::AUTO_COMPACT,
    keys::COMPACT_ORDER,
    "odps.text.option.delimiter",
    "odps.text.option.use.quote",
    "odps.text.option.header.lines.count",
    "odps.text.option.null.indicator",
    "odps.text.option.ignore.empty.lines",
    "odps.text.option.encoding",
    "odps.text.option.gzip.input.enabled",
    "odps.text.option.gzip.output.enabled",
    "odps.text.option.zstd.input.enabled",
    "odps.text.option.zstd.output.enabled",
    "odps.text.option.snappy.input.enabled",
];

/// Properties as the user wrote them. Keys match in any case.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties(#[serde(deserialize_with = "without_credentials")] BTreeMap<String, String>);

impl Properties {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(key))
            .map(|(_, value)| value)
    }

    /// The first of several names for one setting that is present, with its value.
    pub fn first<'k>(&self, keys: &[&'k str]) -> Option<(&'k str, &str)> {
        keys.iter().find_map(|&key| Some((key, self.get(key)?)))
    }

    /// Sets a property, in place of any whose key differs only in case.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let key = key.into();
        self.remove(&key);
        self.0.insert(key, value.into());
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|known, _| !known.eq_ignore_ascii_case(key));
    }

    /// Sets all of the other's properties.
    pub fn extend(&mut self, other: &Self) {
        for (key, value) in other.iter() {
            self.set(key, value);
        }
    }

    /// All but those that only a cached table may have.
    pub fn without_cache_settings(&self) -> Self {
        let mut others = self.0.clone();
        others.retain(|key, _| !has_prefix(&key.to_lowercase(), &CACHE_PREFIXES));
        Self(others)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The choice that the first present key names, in any case. Any other value is an error.
    pub fn choice<T: Copy>(&self, keys: &[&str], choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some((key, value)) = self.first(keys) else {
            return Ok(None);
        };
        for (name, choice) in choices {
            if name.eq_ignore_ascii_case(value.trim()) {
                return Ok(Some(*choice));
            }
        }
        let names = choices.iter().map(|(name, _)| name).join(", ");
        bail!(
            Invalid,
            "'{key}' must be one of {names}, not {}",
            quoted(value)
        )
    }

    /// A property that must be `true` or `false`.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.choice(&[key], &[("true", true), ("false", false)])
    }

    /// The value of the first present key, which must be a whole number in `range`.
    pub fn number(&self, keys: &[&str], range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let Some((key, value)) = self.first(keys) else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => {
                let (low, high) = range.into_inner();
                bail!(
                    Invalid,
                    "'{key}' must be a whole number from {low} to {high}, not {}",
                    quoted(value)
                )
            }
        }
    }

    /// Refuses keys that are misspelt or hold a secret.
    pub fn check_keys(&self) -> Result<()> {
        for (key, value) in self.iter() {
            let lower = key.to_lowercase();
            if has_prefix(&lower, &CLOSED_PREFIXES) && !PROPERTIES.contains(&lower.as_str()) {
                let suggestion = nearest(&lower, PROPERTIES.iter().copied()).unwrap_or_default();
                bail!(
                    Invalid,
                    "unknown property {}. Did you mean '{suggestion}'?",
                    quoted(key)
                );
            }
            if holds_credential(key, value) {
                return secrets::refuse(format!("the property {}", quoted(key)));
            }
        }
        Ok(())
    }
}

fn has_prefix(key: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether a property looks like a secret. One that has an effect never counts, since hiding its
/// value would change rows.
fn holds_credential(key: &str, value: &str) -> bool {
    let has_effect = PROPERTIES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(key));
    !has_effect && is_secret(key, value)
}

/// Reads stored properties, less the credentials that an earlier release let through. Their keys
/// stay, to be unset.
fn without_credentials<'de, D: Deserializer<'de>>(
    stored: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut properties = BTreeMap::<String, String>::deserialize(stored)?;
    for (key, value) in &mut properties {
        if holds_credential(key, value) {
            *value = REDACTED.into();
        }
    }
    Ok(properties)
}
