//! Looks up the format that the clauses of CREATE TABLE name.

use mct_common::error::Result;
use mct_formats::options::StoredAs;
use mct_hive::command::TableClauses;
use mct_hive::parse::serdes::{FormatName, Storage};

/// The format of a new table.
pub(super) fn stored_as(table: &TableClauses) -> Result<StoredAs> {
    let serde = match &table.format.serde {
        Some(class) => Some(look_up(class, StoredAs::from_class)?),
        None => None,
    };
    let storage = match &table.format.storage {
        Some(Storage::Keyword(keyword)) => Some(look_up(keyword, StoredAs::from_keyword)?),
        Some(Storage::InputFormat(class)) => Some(look_up(class, StoredAs::from_input_format)?),
        None => None,
    };
    match (serde, storage) {
        (Some(serde), Some(storage)) => StoredAs::from_serde_and_storage(serde, storage),
        (Some(format), None) | (None, Some(format)) => Ok(format),
        // Files that are already there get Hive's default, and a managed table the fastest format.
        (None, None) if table.format.is_delimited || table.location.is_some() => {
            Ok(StoredAs::Textfile)
        }
        (None, None) => Ok(StoredAs::Parquet),
    }
}

/// Places the error for an unknown name at that name.
fn look_up(name: &FormatName, find: fn(&str) -> Result<StoredAs>) -> Result<StoredAs> {
    find(&name.text).map_err(|error| error.at(name.position))
}
