//! Reads the value in a field: its escapes, and Hive's lists, maps and structs.
//!
//! Each level of nesting has its own separator. A map takes two: one between entries, and one after
//! each key.

use std::borrow::Cow;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use mct_common::types::ColumnType;
use mct_format_core::text::decode_base64;
use mct_format_core::value::arrow_types::{list_item, map_key_and_value, value_type};
use mct_format_core::value::{BadValue, ColumnBuilder, Parts};

use super::options::{Dialect, Syntax};
use super::splitter::find_unescaped;

/// How many levels of separators the values of a type use.
pub fn separators_needed(data_type: &DataType) -> usize {
    let data_type = value_type(data_type);
    if let Some(item) = list_item(data_type) {
        1 + separators_needed(item.data_type())
    } else if let Some([key, value]) = map_key_and_value(data_type) {
        2 + separators_needed(value.data_type()).max(separators_needed(key.data_type()))
    } else if let DataType::Struct(members) = data_type {
        let needed = members
            .iter()
            .map(|member| separators_needed(member.data_type()));
        1 + needed.max().unwrap_or(0)
    } else {
        0
    }
}

/// Adds a value that is not NULL. `level` counts the nested separators in use around it.
#[inline(always)]
pub fn push_value(
    syntax: &Syntax,
    builder: &mut ColumnBuilder,
    text: &[u8],
    level: usize,
) -> Result<(), Box<BadValue>> {
    match builder.kind() {
        ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Struct(_) => {
            push_nested(syntax, builder, text, level)
        }
        ColumnType::Binary if syntax.has_base64() => {
            builder.push_text(&decode_base64(&unescape(syntax, text)))
        }
        _ if syntax.escape.is_some() => builder.push_text(&unescape(syntax, text)),
        _ => builder.push_text(text),
    }
}

fn push_nested(
    syntax: &Syntax,
    builder: &mut ColumnBuilder,
    text: &[u8],
    level: usize,
) -> Result<(), Box<BadValue>> {
    let mut items = Items {
        syntax,
        level,
        rest: Some(text),
    };
    match builder.parts() {
        Parts::List(_) | Parts::Map(..) if text.is_empty() => {}
        Parts::List(inner) => {
            for item in items {
                push_item(syntax, inner, Some(item), level + 1)?;
            }
        }
        Parts::Map(keys, values) => push_entries(items, keys, values)?,
        Parts::Struct(_, members) => {
            let count = members.len();
            for (index, member) in members.iter_mut().enumerate() {
                let takes_rest = index + 1 == count && syntax.last_column_takes_rest;
                let item = if takes_rest { items.rest } else { items.next() };
                push_item(syntax, member, item, level + 1)?;
            }
        }
        Parts::Scalar => {}
    }
    builder.close_nested();
    Ok(())
}

/// As in Hive, the first of two equal keys wins and NULL keys are dropped.
fn push_entries(
    entries: Items<'_>,
    keys: &mut ColumnBuilder,
    values: &mut ColumnBuilder,
) -> Result<(), Box<BadValue>> {
    let Items { syntax, level, .. } = entries;
    let key_and_value = |entry| {
        let mut parts = Items {
            syntax,
            level: level + 1,
            rest: Some(entry),
        };
        (parts.next().unwrap_or_default(), parts.rest)
    };
    for (raw_key, value) in entries.map(key_and_value).unique_by(|(key, _)| *key) {
        if raw_key == syntax.nested_null() {
            continue;
        }
        let key = unescape(syntax, raw_key);
        let is_key = match keys.kind() {
            ColumnType::Binary if syntax.has_base64() => keys.push_key(&decode_base64(&key))?,
            _ => keys.push_key(&key)?,
        };
        if is_key {
            push_item(syntax, values, value, level + 2)?;
        }
    }
    Ok(())
}

/// Adds a part of a nested value, which is NULL if it is missing.
fn push_item(
    syntax: &Syntax,
    builder: &mut ColumnBuilder,
    item: Option<&[u8]>,
    level: usize,
) -> Result<(), Box<BadValue>> {
    match item {
        Some(text) if text != syntax.nested_null() => push_value(syntax, builder, text, level),
        _ => {
            builder.push_null();
            Ok(())
        }
    }
}

/// The parts of a text between the separators of one level.
struct Items<'a> {
    syntax: &'a Syntax,
    level: usize,
    /// What follows the last separator taken. `None` once there was no more separator.
    rest: Option<&'a [u8]>,
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.rest.take()?;
        let separator = [self.syntax.nested[self.level]];
        let Some(at) = find_unescaped(text, &separator, self.syntax.escape) else {
            return Some(text);
        };
        self.rest = Some(&text[at + 1..]);
        Some(&text[..at])
    }
}

fn unescape<'a>(syntax: &Syntax, text: &'a [u8]) -> Cow<'a, [u8]> {
    let Some(escape) = syntax.escape.filter(|escape| text.contains(escape)) else {
        return text.into();
    };
    // Hive reads these whether or not the table writes them.
    let has_line_ends = syntax.escape_line_ends || syntax.dialect == Dialect::LazySimple;
    let mut unescaped = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != escape {
            unescaped.push(byte);
            continue;
        }
        // An escape at the very end stands for itself.
        unescaped.push(match bytes.next().unwrap_or(escape) {
            b'n' if has_line_ends => b'\n',
            b'r' if has_line_ends => b'\r',
            other => other,
        });
    }
    unescaped.into()
}
