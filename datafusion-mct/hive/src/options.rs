//! DataFusion's `OPTIONS (..)` clause, in Hive's terms.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};

/// Translates DataFusion's `OPTIONS (..)`. Keys outside `format.` are properties as they stand.
pub fn options_as_properties<'a>(
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Properties> {
    let mut properties = Properties::default();
    for (key, value) in options {
        let lower = key.to_lowercase();
        let is_on = value.eq_ignore_ascii_case("true");
        // A key with no dot in it is short for one in `format.`.
        let format_option = if lower.contains('.') {
            lower.strip_prefix("format.")
        } else {
            Some(&*lower)
        };
        match format_option {
            None => properties.set(key, value),
            Some("has_header" | "truncated_rows")
                if !is_on && !value.eq_ignore_ascii_case("false") =>
            {
                bail!(Invalid, "'{key}' must be true or false")
            }
            Some("has_header") => properties.set(keys::HEADER_LINES, if is_on { "1" } else { "0" }),
            Some("truncated_rows") => properties.set(
                keys::MISMATCH_MODE,
                if is_on { "truncate" } else { "error" },
            ),
            Some("delimiter") => properties.set("field.delim", value),
            Some("terminator") => properties.set("line.delim", value),
            Some("quote" | "quotechar") => properties.set("quoteChar", value),
            Some("escape") => properties.set("escape.delim", value),
            Some("escapechar") => properties.set("escapeChar", value),
            Some("separatorchar") => properties.set("separatorChar", value),
            Some("null_value") => properties.set("serialization.null.format", value),
            // These only tell DataFusion what we find out file by file, or tune its readers.
            Some(
                "compression"
                | "newlines_in_values"
                | "newline_delimited"
                | "schema_infer_max_rec"
                | "pushdown_filters"
                | "pruning"
                | "binary_as_string",
            ) => {}
            Some(_) => bail!(Invalid, "the option {} is not supported", quoted(key)),
        }
    }
    Ok(properties)
}
