//! What is known of a format before any table gives it options: its names, and how to read those
//! options.

use mct_common::error::Result;
use mct_common::properties::Properties;

use crate::Format;

/// One entry in the list of formats. A format that has several SerDes has one for each.
#[derive(Debug)]
pub struct Registration {
    /// The name in a stored table definition, which can never change.
    pub stored_name: &'static str,
    /// The name that users see.
    pub name: &'static str,
    /// The words that may follow STORED AS, in capitals. Messages list the first.
    pub keywords: &'static [&'static str],
    /// The Java classes of its SerDes or storage handlers. SHOW CREATE TABLE prints the first.
    pub classes: &'static [&'static str],
    /// The Java classes of its input formats, without their packages.
    pub input_formats: &'static [&'static str],
    pub declaration: Declaration,
    /// Whether its files are text, which Hive calls TEXTFILE and which is compressed as a whole.
    pub is_text: bool,
    /// The usual extensions of its files.
    pub extensions: &'static [&'static str],
    /// The extension of the files that we write.
    pub written_extension: &'static str,
    /// The data source of Spark's that reads its files.
    pub spark_provider: &'static str,
    /// Whether it takes the options of Spark's data sources even in a table that Spark didn't make.
    pub takes_spark_options: bool,
    /// Properties of other SerDes, which have no effect with this one.
    pub ignored_properties: &'static [&'static str],
    /// Properties of other engines that stand for one that we read.
    pub switches: &'static [Switch],
    /// Reads its options.
    pub parse: fn(FormatSettings<'_>) -> Result<Format>,
}

/// What a format reads its options from.
#[derive(Debug, Clone, Copy)]
pub struct FormatSettings<'a> {
    /// The table's properties. Those of other engines have been given the names that we use.
    pub properties: &'a Properties,
    /// See [`crate::value::ValueRules::follows_arrow`].
    pub follows_arrow: bool,
}

/// The clause of CREATE TABLE that selects a format.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Declaration {
    /// STORED AS, with a keyword.
    Keyword,
    /// ROW FORMAT SERDE, beside STORED AS TEXTFILE.
    Serde,
    /// STORED BY.
    StorageHandler,
}

/// A property that, when it is `true`, gives another property its default.
#[derive(Debug)]
pub struct Switch {
    pub key: &'static str,
    pub sets: &'static str,
    pub to: &'static str,
}
