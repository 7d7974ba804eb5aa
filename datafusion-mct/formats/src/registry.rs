//! The list of formats, and the ways in which statements and stored definitions name one.

use std::fmt;

use itertools::Itertools;
use mct_common::error::{Error, Result, bail, error, quoted};
use mct_format_core::{Declaration, Registration};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{delimited, json, parquet};

/// Every format, in the order in which messages list them.
const FORMATS: &[&Registration] = &[
    &delimited::CSV,
    &delimited::TSV,
    &delimited::CSV_HANDLER,
    &delimited::TSV_HANDLER,
    &delimited::OPEN_CSV,
    &delimited::TEXTFILE,
    &delimited::MULTI_DELIMIT,
    &json::JSON,
    &parquet::PARQUET,
    &mct_orc::ORC,
];

/// Parts of the class names of formats that we don't read, with what users call those formats.
const UNSUPPORTED_CLASSES: &[(&str, &str)] = &[
    ("avro", "Avro"),
    ("rcfile", "RCFile"),
    ("sequencefile", "SequenceFile"),
    ("columnar", "RCFile"),
    ("iceberg", "Iceberg"),
    ("hudi", "Hudi"),
    ("hoodie", "Hoodie"),
    ("delta", "Delta"),
    ("regex", "Regex"),
    ("symlink", "Symlink"),
];

/// A table's format, or more exactly the SerDe or storage handler that reads its files.
#[derive(Clone, Copy)]
pub struct StoredAs(&'static Registration);

/// The formats that other code names. A new format needs no entry here.
#[allow(non_upper_case_globals)]
impl StoredAs {
    pub const Csv: Self = Self(&delimited::CSV);
    pub const Tsv: Self = Self(&delimited::TSV);
    pub const OpenCsv: Self = Self(&delimited::OPEN_CSV);
    pub const Textfile: Self = Self(&delimited::TEXTFILE);
    pub const MultiDelimit: Self = Self(&delimited::MULTI_DELIMIT);
    pub const Json: Self = Self(&json::JSON);
    pub const Parquet: Self = Self(&parquet::PARQUET);
    pub const Orc: Self = Self(&mct_orc::ORC);
}

impl StoredAs {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        FORMATS.iter().map(|&format| Self(format))
    }

    pub(crate) fn registration(self) -> &'static Registration {
        self.0
    }

    /// The format that follows STORED AS.
    pub fn from_keyword(keyword: &str) -> Result<Self> {
        let keyword = keyword.to_uppercase();
        match Self::all().find(|format| format.0.keywords.contains(&keyword.as_str())) {
            Some(format) => Ok(format),
            None => bail!(
                Invalid,
                "the format {} is not supported. Use {}",
                quoted(keyword),
                list_of_keywords("or")
            ),
        }
    }

    /// The format of a SerDe or a storage handler.
    pub fn from_class(class: &str) -> Result<Self> {
        let is_class = |known: &&str| known.eq_ignore_ascii_case(class.trim());
        let found = Self::all().find(|format| format.0.classes.iter().any(is_class));
        found.ok_or_else(|| unsupported_class(class, "SerDe or storage handler"))
    }

    /// The format that follows STORED AS INPUTFORMAT.
    pub fn from_input_format(class: &str) -> Result<Self> {
        let name = class.trim().rsplit('.').next().unwrap_or(class);
        let found = Self::all().find(|format| format.0.input_formats.contains(&name));
        found.ok_or_else(|| unsupported_class(class, "input format"))
    }

    /// The format of a table that names both a SerDe and what it is stored as.
    pub fn from_serde_and_storage(serde: Self, storage: Self) -> Result<Self> {
        let is_text_in_textfile = storage == Self::Textfile && serde.0.is_text;
        let is_variant_of_storage =
            serde.0.declaration == Declaration::Serde && serde.name() == storage.name();
        if serde == storage || is_text_in_textfile || is_variant_of_storage {
            return Ok(serde);
        }
        // Older Hive prints its default SerDe beside a format that has no use for one.
        if serde == Self::Textfile && !storage.0.is_text {
            return Ok(storage);
        }
        bail!(
            Invalid,
            "the SerDe reads {}, but the table is stored as {}",
            serde.name(),
            storage.name()
        )
    }

    /// The name that users see, which several SerDes may share.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The clause of CREATE TABLE that selects it.
    pub fn declaration(self) -> Declaration {
        self.0.declaration
    }

    /// The Java class of its SerDe or storage handler, if Hive or MaxCompute has one.
    pub fn class(self) -> Option<&'static str> {
        self.0.classes.first().copied()
    }
}

/// Such as `CSV, JSON or ORC`.
fn list_of_keywords(conjunction: &str) -> String {
    let mut keywords = FORMATS.iter().filter_map(|format| format.keywords.first());
    let last = keywords.next_back().unwrap_or(&"");
    format!("{} {conjunction} {last}", keywords.join(", "))
}

fn unsupported_class(class: &str, role: &str) -> Error {
    let lower_case = class.to_lowercase();
    match UNSUPPORTED_CLASSES
        .iter()
        .find(|(part, _)| lower_case.contains(part))
    {
        Some((_, name)) => error!(
            Invalid,
            "{name} tables are not supported ({})",
            quoted(class)
        ),
        None => error!(
            Invalid,
            "the {role} {} is not supported. The formats are {}",
            quoted(class),
            list_of_keywords("and")
        ),
    }
}

impl PartialEq for StoredAs {
    fn eq(&self, other: &Self) -> bool {
        self.0.stored_name == other.0.stored_name
    }
}

impl Eq for StoredAs {}

impl fmt::Debug for StoredAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.stored_name)
    }
}

impl Serialize for StoredAs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.stored_name)
    }
}

impl<'de> Deserialize<'de> for StoredAs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = Self::all().find(|format| format.0.stored_name == name);
        found.ok_or_else(|| de::Error::custom(format!("unknown format {}", quoted(name))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_leads_to_its_own_format() {
        assert!(FORMATS.iter().map(|format| format.stored_name).all_unique());
        for format in StoredAs::all() {
            for keyword in format.0.keywords {
                assert_eq!(StoredAs::from_keyword(keyword).unwrap(), format);
            }
            for class in format.0.classes {
                assert_eq!(StoredAs::from_class(class).unwrap(), format);
            }
            for class in format.0.input_formats {
                assert_eq!(StoredAs::from_input_format(class).unwrap(), format);
            }
            assert!(format.declaration() == Declaration::Keyword || format.class().is_some());
        }
    }

    #[test]
    fn an_unknown_keyword_is_answered_with_the_known_ones() {
        let error = StoredAs::from_keyword("xml").unwrap_err().to_string();
        assert!(
            error.ends_with("Use CSV, TSV, TEXTFILE, JSON, PARQUET or ORC"),
            "{error}"
        );
    }
}
