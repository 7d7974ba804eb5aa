//! What a table's properties say about single values.

use itertools::Itertools;
use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};

/// How single values are read, in every format.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ValueRules {
    /// A value that doesn't fit its type reads as NULL, and is no error.
    pub bad_is_null: bool,
    /// Extra spellings of dates and times, in chrono's notation.
    pub time_formats: Vec<String>,
    /// The values are being inserted: a float may be rounded, and no field of a struct may be
    /// dropped.
    pub is_insert: bool,
    /// The table has an application's Arrow schema. Where Hive and DataFusion's own readers would
    /// give a file different values, it gets DataFusion's.
    pub follows_arrow: bool,
}

impl ValueRules {
    pub fn parse(properties: &Properties) -> Result<Self> {
        let bad_is_null =
            properties.choice(&[keys::BAD_VALUE], &[("error", false), ("null", true)])?;
        let mut time_formats = Vec::new();
        if let Some(patterns) = properties.get(keys::TIME_FORMATS) {
            for pattern in patterns.split(',') {
                time_formats.push(chrono_pattern(pattern.trim())?);
            }
        }
        Ok(Self {
            bad_is_null: bad_is_null.unwrap_or(false),
            time_formats,
            ..Self::default()
        })
    }
}

/// Translates a Java date pattern. Hive's `millis` stays as it is.
fn chrono_pattern(java: &str) -> Result<String> {
    if java == "millis" {
        return Ok(java.into());
    }
    let mut pattern = String::new();
    let mut is_quoted = false;
    // In Java, how often a letter is repeated says how its field is spelled.
    for (count, c) in java.chars().dedup_with_count() {
        match (c, count) {
            ('\'', 1) => is_quoted = !is_quoted,
            ('%', _) => pattern += &"%%".repeat(count),
            _ if is_quoted || !c.is_ascii_alphabetic() => {
                pattern.extend(std::iter::repeat_n(c, count))
            }
            ('S', _) if pattern.ends_with('.') => pattern.replace_range(pattern.len() - 1.., "%.f"),
            ('y' | 'u', 2) => pattern += "%y",
            ('y' | 'u', _) => pattern += "%Y",
            ('M', ..=2) => pattern += "%m",
            ('M', _) => pattern += "%B",
            ('d', _) => pattern += "%d",
            ('E', _) => pattern += "%A",
            ('H', _) => pattern += "%H",
            ('h', _) => pattern += "%I",
            ('a', _) => pattern += "%p",
            ('m', _) => pattern += "%M",
            ('s', _) => pattern += "%S",
            ('S', 3 | 6 | 9) => pattern += &format!("%{count}f"),
            ('X' | 'Z' | 'x', _) => pattern += "%#z",
            _ => bail!(
                Invalid,
                "'{}' has the pattern letter {c}, which is not supported, in {}",
                keys::TIME_FORMATS,
                quoted(java)
            ),
        }
    }
    Ok(pattern)
}
