//! Makes a definition of format 1 mean what it meant there.

use mct_common::properties::keys;
use mct_formats::options::StoredAs;
use mct_table::definition::TableDefinition;

use super::ViewDefinition;

/// OpenCSVSerde's properties, and LazySimpleSerDe's for the same. Format 1 reads either with both, and prefers the first.
const SYNONYMS: [(&str, &str); 3] = [
    ("separatorChar", "field.delim"),
    ("escapeChar", "escape.delim"),
    ("quoteChar", "quote.delim"),
];
/// The one delimiter that OpenCSVSerde takes in any length.
const HANDLER_DELIMITER: &str = "odps.text.option.delimiter";

pub(super) fn migrate_table(table: &mut TableDefinition) {
    let given = table.all_properties();
    for (open_csv, lazy) in SYNONYMS {
        let Some((_, value)) = given.first(&[open_csv, lazy]) else {
            continue;
        };
        let is_delimiter = open_csv == "separatorChar";
        if is_delimiter && given.get(open_csv).is_none() && given.get(HANDLER_DELIMITER).is_some() {
            continue;
        }
        let is_lazy = [StoredAs::Textfile, StoredAs::MultiDelimit].contains(&table.stored_as);
        let key = if table.stored_as == StoredAs::OpenCsv {
            let is_long_delimiter = is_delimiter && value.chars().count() > 1 && value != "\\t";
            if is_long_delimiter {
                HANDLER_DELIMITER
            } else {
                open_csv
            }
        } else if is_lazy && open_csv != "quoteChar" {
            lazy
        } else {
            continue;
        };
        if table
            .files()
            .ignored_properties()
            .iter()
            .any(|ignored| [open_csv, lazy].contains(ignored))
            || key == HANDLER_DELIMITER
        {
            remove_properties(table, &[open_csv, lazy]);
            remove_properties(
                table,
                if is_delimiter {
                    &[HANDLER_DELIMITER]
                } else {
                    &[]
                },
            );
            table.serde_properties.set(key, value);
        }
    }
    // Format 1 wrote all of a managed table's files, and knew none of these.
    if table.location.is_none() {
        let unknown = given
            .iter()
            .filter(|(key, value)| table.files().heeds_foreign(key, value))
            .map(|(key, _)| key);
        let unknown: Vec<_> = unknown.chain([keys::RECORD_DELIMITER]).collect();
        remove_properties(table, &unknown);
    }
}

fn remove_properties(table: &mut TableDefinition, keys: &[&str]) {
    for key in keys {
        table.properties.remove(key);
        table.serde_properties.remove(key);
    }
}

impl ViewDefinition {
    pub fn migrate_from_format_1(&mut self) {
        self.keeps_field_paths = true;
    }
}
