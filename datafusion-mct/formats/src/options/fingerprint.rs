//! A hash of all that decides which rows a table's files give. Statistics and copies count only
//! while it matches.
//!
//! The hashed JSON is a stored form: a change to it voids every cache. A new setting goes in
//! `later`, and only where it is not at its default.

use std::collections::BTreeMap;

use mct_common::error::Result;
use mct_common::properties::keys;
use mct_common::types::Column;
use mct_format_core::FormatFingerprint;
use serde::Serialize;

use super::FileSpec;

/// Stands for the format of a table with a property that is refused, so that nothing read from it
/// counts.
const REFUSED_FORMAT: &str = "Refused";

#[derive(Serialize)]
struct StoredRules<'a> {
    bad_is_null: bool,
    time_formats: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    later: BTreeMap<&'static str, Vec<u8>>,
}

impl FileSpec<'_> {
    /// Changes whenever the same files would give other rows.
    pub fn fingerprint(&self) -> Result<String> {
        let format = match self.checked_format() {
            Ok(format) => format.fingerprint()?,
            Err(_) => FormatFingerprint::new(&REFUSED_FORMAT)?,
        };
        let rules = self.value_rules()?;
        let mut later = BTreeMap::from_iter(format.later);
        if let Some(generation) = self.all_properties().get(keys::GENERATION) {
            later.insert("generation", generation.into());
        }
        if rules.follows_arrow {
            later.insert("follows_arrow", Vec::new());
        }
        let stored = (
            names_and_types(self.columns),
            names_and_types(self.partition_columns),
            format.options,
            StoredRules {
                bad_is_null: rules.bad_is_null,
                time_formats: &rules.time_formats,
                later,
            },
        );
        let hash = twox_hash::XxHash64::oneshot(0, &serde_json::to_vec(&stored)?);
        Ok(format!("{hash:016x}"))
    }
}

fn names_and_types(columns: &[Column]) -> Vec<(&str, String)> {
    columns
        .iter()
        .map(|column| (column.name.as_str(), column.kind.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use mct_common::properties::Properties;
    use mct_common::types::ColumnType;

    use super::*;
    use crate::options::StoredAs;

    fn fingerprint(stored_as: StoredAs, given: &[(&str, &str)]) -> String {
        let mut properties = Properties::default();
        for (key, value) in given {
            properties.set(*key, *value);
        }
        let table = FileSpec {
            stored_as,
            columns: &[
                Column::new("id", ColumnType::Bigint),
                Column::new("name", ColumnType::String),
            ],
            partition_columns: &[Column::new("day", ColumnType::Date)],
            serde_properties: &Properties::default(),
            properties: &properties,
            exact_schema: None,
        };
        table.fingerprint().unwrap()
    }

    #[test]
    fn stored_names_and_fingerprints_never_change() {
        for (name, expected) in [
            ("csv", "68f7b60e87b66917"),
            ("tsv", "e1da37f1a1309576"),
            ("csv_handler", "bc60d47142f922f9"),
            ("tsv_handler", "4f61be54a4b7ba38"),
            ("open_csv", "4522d08cbbc04dc8"),
            ("textfile", "403f807c7cd7fe76"),
            ("multi_delimit", "403f807c7cd7fe76"),
            ("json", "edaa26b74c936e9d"),
            ("parquet", "c77ad43b3418d14f"),
            ("orc", "5361aaf3611ceb1d"),
        ] {
            let stored_as: StoredAs = serde_json::from_value(name.into()).unwrap();
            assert_eq!(serde_json::to_value(stored_as).unwrap(), name);
            assert_eq!(fingerprint(stored_as, &[]), expected, "{name}");
        }
    }

    #[test]
    fn later_settings_and_refused_ones_keep_their_stored_form() {
        let hash = |format: &str, later: &str| {
            let columns = r#"[["id","bigint"],["name","string"]],[["day","date"]]"#;
            let stored =
                format!(r#"[{columns},{format},{{"bad_is_null":false,"time_formats":[]{later}}}]"#);
            format!(
                "{:016x}",
                twox_hash::XxHash64::oneshot(0, stored.as_bytes())
            )
        };
        assert_eq!(
            fingerprint(StoredAs::Orc, &[("transactional", "true")]),
            hash(r#""Refused""#, "")
        );
        assert_eq!(
            fingerprint(
                StoredAs::Json,
                &[(keys::GENERATION, "2"), (keys::RECORD_DELIMITER, "||")]
            ),
            hash(
                r#"{"Text":["Json",{"header":{"Lines":0},"footer_lines":0,"line_delimiter":10,"encoding":"UTF-8"}]}"#,
                r#","later":{"generation":[50],"record_delimiter":[124,124]}"#
            )
        );
    }
}
