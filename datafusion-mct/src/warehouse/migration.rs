//! Makes a definition of format 1 mean what it meant there.

use mct_common::properties::{Properties, keys};
use mct_formats::options::StoredAs;
use mct_scan::definition::TableDefinition;

use super::ViewDefinition;

/// OpenCSVSerde's properties, and LazySimpleSerDe's for the same. Format 1 reads either with both,
/// and prefers the first.
const SYNONYMS: [(&str, &str); 3] = [
    ("separatorChar", "field.delim"),
    ("escapeChar", "escape.delim"),
    ("quoteChar", "quote.delim"),
];
/// The one delimiter that OpenCSVSerde takes in any length.
const HANDLER_DELIMITER: &str = "odps.text.option.delimiter";

/// Rewrites a table's properties, so that it reads its files as format 1 did.
pub(super) fn migrate_table(table: &mut TableDefinition) {
    let given = table.all_properties();
    for (open_csv, lazy) in SYNONYMS {
        migrate_synonyms(table, &given, open_csv, lazy);
    }
    // Format 1 wrote all of a managed table's files, and knew none of these.
    if table.location.is_none() {
        let mut unknown = vec![keys::RECORD_DELIMITER];
        for (key, value) in given.iter() {
            if table.files().heeds_foreign(key, value) {
                unknown.push(key);
            }
        }
        remove_properties(table, &unknown);
    }
}

/// Moves the value that format 1 used for one setting to the key that the table's SerDe reads.
fn migrate_synonyms(
    table: &mut TableDefinition,
    given: &Properties,
    open_csv: &'static str,
    lazy: &'static str,
) {
    let Some((_, value)) = given.first(&[open_csv, lazy]) else {
        return;
    };
    let is_delimiter = open_csv == "separatorChar";
    if is_delimiter && given.get(open_csv).is_none() && given.get(HANDLER_DELIMITER).is_some() {
        return;
    }
    let is_long = value.chars().count() > 1 && value != "\\t";
    let is_open_csv = table.stored_as == StoredAs::OpenCsv;
    let is_lazy = [StoredAs::Textfile, StoredAs::MultiDelimit].contains(&table.stored_as);
    let key = if is_open_csv && is_delimiter && is_long {
        HANDLER_DELIMITER
    } else if is_open_csv {
        open_csv
    } else if is_lazy && open_csv != "quoteChar" {
        lazy
    } else {
        return;
    };
    let would_be_ignored = table
        .files()
        .ignored_properties()
        .iter()
        .any(|ignored| [open_csv, lazy].contains(ignored));
    if would_be_ignored || key == HANDLER_DELIMITER {
        remove_properties(table, &[open_csv, lazy]);
        if is_delimiter {
            remove_properties(table, &[HANDLER_DELIMITER]);
        }
        table.serde_properties.set(key, value);
    }
}

fn remove_properties(table: &mut TableDefinition, keys: &[&str]) {
    for key in keys {
        table.properties.remove(key);
        table.serde_properties.remove(key);
    }
}

impl ViewDefinition {
    /// Keeps the names that format 1 gave the view's columns.
    pub fn migrate_from_format_1(&mut self) {
        self.keeps_field_paths = true;
    }
}
