//! Reads rows of JSON: one object a line, pretty-printed objects, or one array of objects.

use std::collections::HashMap;
use std::ops::Range;

use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType};

use super::block::Block;
use super::decoder::{Rows, decode_base64, misfit_error};
use super::json_syntax::{self, Unexpected};
use crate::value::{ColumnBuilder, Misfit, Parts};

/// Bounds the memory that files with ever new keys can take.
const MAX_REMEMBERED_KEYS: usize = 4096;

pub(super) struct JsonRows {
    columns: Vec<Column>,
    slots: HashMap<String, usize>,
    /// The keys of the last object in order, with their columns. The next object usually has the same.
    last_keys: Vec<(Vec<u8>, Option<usize>)>,
    values: Vec<Option<Range<usize>>>,
}

impl JsonRows {
    pub fn new(columns: Vec<Column>) -> Self {
        let slots = columns
            .iter()
            .enumerate()
            .map(|(slot, column)| (column.name.clone(), slot))
            .collect();
        Self {
            values: vec![None; columns.len()],
            columns,
            slots,
            last_keys: Vec::new(),
        }
    }
}

pub fn key_name(key: &[u8]) -> String {
    String::from_utf8_lossy(&json_syntax::unquote(key).unwrap_or_default()).to_lowercase()
}

pub fn syntax_error(block: &Block, start: usize, fault: Unexpected) -> Error {
    let at = fault.at.min(block.len());
    let found = block.text[at..]
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let error = match found {
        _ if block.text[at..].trim_ascii().is_empty() => {
            error!(BadData, "the JSON object is cut off")
        }
        found => error!(
            BadData,
            "the JSON is not valid: expected {} at {}",
            fault.expected,
            quoted(found)
        ),
    };
    let line = block.line_of(start);
    let error = error.about(format!("line {line}"));
    if at == start && line == 1 {
        error.advise(format!("If it is a title, set '{}'", keys::HEADER_LINES))
    } else {
        error
    }
}

impl Rows for JsonRows {
    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool> {
        let text = &block.text[..];
        let start = json_syntax::next_object(text, *at, block.in_array, &block.line_end);
        if start >= text.len() {
            *at = text.len();
            return Ok(false);
        }
        self.values.fill(None);
        let mut position = 0;
        let member = |key: &[u8], value| {
            let slot = match self.last_keys.get(position) {
                Some((last, slot)) if last == key => *slot,
                _ if self.slots.is_empty() => None,
                _ => {
                    let slot = self.slots.get(&key_name(key)).copied();
                    if position < self.last_keys.len() {
                        self.last_keys[position] = (key.into(), slot);
                    } else if position < MAX_REMEMBERED_KEYS {
                        self.last_keys.push((key.into(), slot));
                    }
                    slot
                }
            };
            if let Some(slot) = slot {
                self.values[slot] = Some(value);
            }
            position += 1;
        };
        *at = json_syntax::members(text, start, member)
            .map_err(|fault| syntax_error(block, start, fault))?;
        for ((builder, value), column) in builders.iter_mut().zip(&self.values).zip(&self.columns) {
            match value {
                Some(value) => push(builder, &text[value.clone()]).map_err(|misfit| {
                    misfit_error(misfit, block.line_of(value.start), column, None)
                })?,
                None => builder.push_null(),
            }
        }
        Ok(true)
    }
}

#[inline]
fn push(builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Box<Misfit>> {
    match (value[0], builder.kind()) {
        (b'n', _) => {
            builder.push_null();
            Ok(())
        }
        (_, kind) if kind.is_nested() => push_nested(builder, value),
        (b'"', kind) => match json_syntax::unquote(value) {
            Some(text) if *kind == ColumnType::Binary => builder.push_text(&decode_base64(&text)),
            Some(text) => builder.push_text(&text),
            None => builder.push_misfit(value),
        },
        (b'{' | b'[', _) => builder.push_text(&json_syntax::compact(value)),
        _ => builder.push_text(value),
    }
}

fn push_nested(builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Box<Misfit>> {
    let mut outcome = Ok(());
    match (value[0], builder.parts()) {
        (b'[', Parts::List(inner)) => json_syntax::items(value)
            .into_iter()
            .try_for_each(|item| push(inner, item))?,
        (b'{', Parts::Map(keys, values)) => {
            let mut entry = |key: &[u8], found: &[u8]| {
                let key = json_syntax::unquote(key).ok_or_else(|| Misfit::new(key, keys.kind()))?;
                if keys.push_key(&key)? {
                    push(values, found)
                } else {
                    Ok(())
                }
            };
            _ = json_syntax::members(value, 0, |key, found| {
                if outcome.is_ok() {
                    outcome = entry(key, &value[found]);
                }
            });
        }
        (b'{', Parts::Struct(members, builders)) => {
            let mut found = vec![&b"null"[..]; members.len()];
            _ = json_syntax::members(value, 0, |key, range| {
                let plain = &key[1..key.len() - 1];
                let slot = if plain.is_ascii() && !plain.contains(&b'\\') {
                    members
                        .iter()
                        .position(|member| member.name.as_bytes().eq_ignore_ascii_case(plain))
                } else {
                    let name = key_name(key);
                    members.iter().position(|member| member.name == name)
                };
                if let Some(slot) = slot {
                    found[slot] = &value[range];
                }
            });
            outcome = builders
                .iter_mut()
                .zip(found)
                .try_for_each(|(builder, found)| push(builder, found));
        }
        _ => return builder.push_misfit(value),
    }
    outcome.map(|()| builder.close_nested())
}
