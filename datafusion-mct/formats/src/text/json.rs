//! Reads rows of JSON: one object a line, pretty-printed objects, or one array of objects.

use std::ops::Range;

use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType};

use super::block::Block;
use super::decoder::{Rows, decode_base64, misfit_error};
use super::json_syntax::{self, Unexpected};
use crate::decoder::ReadPlan;
use crate::names::NameIndex;
use crate::value::{ColumnBuilder, Misfit, Parts};

/// Bounds the memory that files with ever new keys can take.
const MAX_REMEMBERED_KEYS: usize = 4096;

/// Where the value of a key goes.
#[derive(Clone, Copy)]
struct Slot {
    /// The position among the projected columns.
    column: usize,
    /// Whether it replaces the value of an earlier key of the same object. In Hive the last key wins, and under
    /// an Arrow schema the one in the column's own case.
    replaces: bool,
}

pub(super) struct JsonRows {
    /// The projected columns.
    columns: Vec<Column>,
    /// Of all the table's columns, so that a key doesn't go to another column when its own is not read.
    names: NameIndex,
    projection: Vec<usize>,
    follows_arrow: bool,
    /// The keys of the last object in order. The next object usually has the same.
    last_keys: Vec<(Vec<u8>, Option<Slot>)>,
    /// For each projected column, where the current object has its value.
    values: Vec<Option<Range<usize>>>,
}

impl JsonRows {
    pub fn new(plan: &ReadPlan) -> Self {
        Self {
            columns: plan.projected().cloned().collect(),
            names: NameIndex::new(plan.columns.iter().map(|column| column.name.as_str())),
            projection: plan.projection.clone(),
            follows_arrow: plan.rules.follows_arrow,
            last_keys: Vec::new(),
            values: vec![None; plan.projection.len()],
        }
    }

    /// Looks up a key that the last object didn't have at this position, and remembers it.
    fn look_up(&mut self, key: &[u8], position: usize) -> Option<Slot> {
        let slot = self.names.find(&key_text(key)).and_then(|found| {
            Some(Slot {
                column: self
                    .projection
                    .iter()
                    .position(|&index| index == found.index)?,
                replaces: found.is_exact || !self.follows_arrow,
            })
        });
        if position < self.last_keys.len() {
            self.last_keys[position] = (key.into(), slot);
        } else if position < MAX_REMEMBERED_KEYS {
            self.last_keys.push((key.into(), slot));
        }
        slot
    }
}

/// The text of a key in quotes.
fn key_text(key: &[u8]) -> String {
    String::from_utf8_lossy(&json_syntax::unquote(key).unwrap_or_default()).into_owned()
}

pub fn key_name(key: &[u8]) -> String {
    key_text(key).to_lowercase()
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
                _ if self.columns.is_empty() => None,
                _ => self.look_up(key, position),
            };
            if let Some(slot) = slot
                && (slot.replaces || self.values[slot.column].is_none())
            {
                self.values[slot.column] = Some(value);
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
            Some(text) if *kind == ColumnType::Binary => push_binary(builder, &text),
            Some(text) => builder.push_text(&text),
            None => builder.push_misfit(value),
        },
        (b'{' | b'[', _) => builder.push_text(&json_syntax::compact(value)),
        _ => builder.push_number(value),
    }
}

/// Hive writes bytes as Base64, and Arrow as hexadecimal digits.
fn push_binary(builder: &mut ColumnBuilder, text: &[u8]) -> Result<(), Box<Misfit>> {
    if !builder.rules().follows_arrow {
        return builder.push_text(&decode_base64(text));
    }
    match decode_hex(text) {
        Some(bytes) => builder.push_text(&bytes),
        None => builder.push_misfit(text),
    }
}

fn decode_hex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
    text.chunks(2).map(byte).collect()
}

/// The member of a struct that a key stands for.
fn find_member(members: &[Column], key: &[u8], follows_arrow: bool) -> Option<Slot> {
    let unescaped;
    let mut name = &key[1..key.len() - 1];
    if name.contains(&b'\\') {
        unescaped = key_text(key);
        name = unescaped.as_bytes();
    }
    if let Some(column) = members
        .iter()
        .position(|member| member.name.as_bytes() == name)
    {
        return Some(Slot {
            column,
            replaces: true,
        });
    }
    let column = if name.is_ascii() {
        members
            .iter()
            .position(|member| member.name.as_bytes().eq_ignore_ascii_case(name))?
    } else {
        let lower_case = key_name(key);
        members
            .iter()
            .position(|member| member.name.to_lowercase() == lower_case)?
    };
    Some(Slot {
        column,
        replaces: !follows_arrow,
    })
}

fn push_nested(builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Box<Misfit>> {
    let mut outcome = Ok(());
    let follows_arrow = builder.rules().follows_arrow;
    match (value[0], builder.parts()) {
        (b'[', Parts::List(inner)) => json_syntax::items(value)
            .into_iter()
            .try_for_each(|item| push(inner, item))?,
        (b'{', Parts::Map(keys, values)) => {
            let mut entry = |key: &[u8], found: &[u8]| {
                let key = json_syntax::unquote(key).ok_or_else(|| Misfit::new(key, keys.kind()))?;
                let is_hex = follows_arrow && *keys.kind() == ColumnType::Binary;
                let key = if is_hex {
                    decode_hex(&key)
                        .ok_or_else(|| Misfit::new(&*key, keys.kind()))?
                        .into()
                } else {
                    key
                };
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
            let mut found = vec![None; members.len()];
            _ = json_syntax::members(value, 0, |key, range| {
                if let Some(slot) = find_member(members, key, follows_arrow)
                    && (slot.replaces || found[slot.column].is_none())
                {
                    found[slot.column] = Some(&value[range]);
                }
            });
            for (member, found) in builders.iter_mut().zip(found) {
                push(member, found.unwrap_or(b"null"))?;
            }
        }
        _ => return builder.push_misfit(value),
    }
    outcome.map(|()| builder.close_nested())
}
