//! Reads JSON objects as rows.

use std::ops::Range;

use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType};
use mct_format_core::names::NameIndex;
use mct_format_core::text::{RecordReader, bad_value_error, decode_base64};
use mct_format_core::value::{BadValue, ColumnBuilder, Parts};
use mct_format_core::{Block, ReadPlan};

use super::framing::Framing;
use super::syntax::{self, SyntaxError, key_text};

/// Bounds the memory that files with ever new keys can take.
const MAX_REMEMBERED_KEYS: usize = 4096;

/// Where the value of a key goes.
#[derive(Clone, Copy)]
struct Slot {
    /// The position among the projected columns, or among a struct's members.
    column: usize,
    /// Whether it replaces the value of an earlier key of the same object. In Hive the last key
    /// wins, and under an Arrow schema the one in the column's own case.
    replaces: bool,
}

/// A key that the last object had, in its quotes.
struct KnownKey {
    text: Vec<u8>,
    slot: Option<Slot>,
}

/// Reads the objects of one scan.
pub struct JsonReader {
    /// The projected columns.
    columns: Vec<Column>,
    /// Of all the table's columns, so that a key doesn't go to another column when its own is not
    /// read.
    names: NameIndex,
    projection: Vec<usize>,
    follows_arrow: bool,
    /// Of the current block's file.
    framing: Framing,
    /// The keys of the last object in order. The next object usually has the same.
    last_keys: Vec<KnownKey>,
    /// For each projected column, where the current object has its value.
    values: Vec<Option<Range<usize>>>,
}

impl JsonReader {
    pub fn new(plan: &ReadPlan) -> Self {
        Self {
            columns: plan.projected().cloned().collect(),
            names: NameIndex::new(plan.column_names()),
            projection: plan.projection.clone(),
            follows_arrow: plan.rules.follows_arrow,
            framing: Framing::Sequence,
            last_keys: Vec::new(),
            values: vec![None; plan.projection.len()],
        }
    }

    /// The slot of an object's key at `position`.
    #[inline]
    fn slot(&mut self, key: &[u8], position: usize) -> Option<Slot> {
        match self.last_keys.get(position) {
            Some(known) if known.text == key => known.slot,
            _ if self.columns.is_empty() => None,
            _ => self.look_up(key, position),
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
        let known = KnownKey {
            text: key.into(),
            slot,
        };
        if position < self.last_keys.len() {
            self.last_keys[position] = known;
        } else if position < MAX_REMEMBERED_KEYS {
            self.last_keys.push(known);
        }
        slot
    }
}

impl RecordReader for JsonReader {
    fn start_block(&mut self, block: &mut Block) {
        self.framing = Framing::of(block);
    }

    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool> {
        let text = &block.text[..];
        let start = self.framing.next_object(text, *at, &block.line_end);
        if start >= text.len() {
            *at = text.len();
            return Ok(false);
        }
        self.values.fill(None);
        let mut position = 0;
        let end = syntax::members(text, start, |key, value| {
            if let Some(slot) = self.slot(key, position)
                && (slot.replaces || self.values[slot.column].is_none())
            {
                self.values[slot.column] = Some(value);
            }
            position += 1;
        });
        *at = end.map_err(|error| syntax_error(block, start, error))?;
        for ((builder, range), column) in builders.iter_mut().zip(&self.values).zip(&self.columns) {
            let Some(range) = range else {
                builder.push_null();
                continue;
            };
            if let Err(value) = push_value(builder, &text[range.clone()]) {
                return Err(bad_value_error(
                    value,
                    block.line_of(range.start),
                    column,
                    None,
                ));
            }
        }
        Ok(true)
    }
}

/// The error for the malformed object at `start`.
pub fn syntax_error(block: &Block, start: usize, cause: SyntaxError) -> Error {
    let at = cause.at.min(block.len());
    let rest = &block.text[at..];
    let error = if rest.trim_ascii().is_empty() {
        error!(BadData, "the JSON object is cut off")
    } else {
        let found = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
        error!(
            BadData,
            "the JSON is not valid: expected {} at {}",
            cause.expected,
            quoted(found)
        )
    };
    let line = block.line_of(start);
    let error = error.about(format!("line {line}"));
    if at == start && line == 1 {
        return error.advise(format!("If it is a title, set '{}'", keys::HEADER_LINES));
    }
    error
}

/// Adds a well-formed value.
#[inline]
fn push_value(builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Box<BadValue>> {
    match (value[0], builder.kind()) {
        (b'n', _) => {
            builder.push_null();
            Ok(())
        }
        (_, ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Struct(_)) => {
            push_nested(builder, value)
        }
        (b'"', kind) => match syntax::unquote(value) {
            Some(text) if matches!(kind, ColumnType::Binary) => push_binary(builder, &text),
            Some(text) => builder.push_text(&text),
            None => builder.push_bad_value(value),
        },
        // A string column takes an object or an array as its text.
        (b'{' | b'[', _) => builder.push_text(&syntax::compact(value)),
        _ => builder.push_number(value),
    }
}

/// Hive writes bytes as Base64, and Arrow as hexadecimal digits.
fn push_binary(builder: &mut ColumnBuilder, text: &[u8]) -> Result<(), Box<BadValue>> {
    if !builder.rules().follows_arrow {
        return builder.push_text(&decode_base64(text));
    }
    match decode_hex(text) {
        Some(bytes) => builder.push_text(&bytes),
        None => builder.push_bad_value(text),
    }
}

fn decode_hex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
    text.chunks(2).map(byte).collect()
}

fn push_nested(builder: &mut ColumnBuilder, value: &[u8]) -> Result<(), Box<BadValue>> {
    let follows_arrow = builder.rules().follows_arrow;
    match (value[0], builder.parts()) {
        (b'[', Parts::List(items)) => {
            for item in syntax::items(value) {
                push_value(items, item)?;
            }
        }
        (b'{', Parts::Map(keys, values)) => {
            let mut outcome = Ok(());
            _ = syntax::members(value, 0, |key, range| {
                if outcome.is_ok() {
                    outcome = push_entry(keys, values, key, &value[range]);
                }
            });
            outcome?;
        }
        (b'{', Parts::Struct(members, builders)) => {
            let mut found = vec![None; members.len()];
            _ = syntax::members(value, 0, |key, range| {
                if let Some(slot) = find_member(members, key, follows_arrow)
                    && (slot.replaces || found[slot.column].is_none())
                {
                    found[slot.column] = Some(&value[range]);
                }
            });
            for (member, found) in builders.iter_mut().zip(found) {
                push_value(member, found.unwrap_or(b"null"))?;
            }
        }
        _ => return builder.push_bad_value(value),
    }
    builder.close_nested();
    Ok(())
}

/// Adds an entry to a map, unless its key reads as NULL.
fn push_entry(
    keys: &mut ColumnBuilder,
    values: &mut ColumnBuilder,
    quoted_key: &[u8],
    value: &[u8],
) -> Result<(), Box<BadValue>> {
    let mut key = syntax::unquote(quoted_key);
    if keys.rules().follows_arrow && matches!(keys.kind(), ColumnType::Binary) {
        key = key.and_then(|text| decode_hex(&text)).map(Into::into);
    }
    let key = key.ok_or_else(|| BadValue::new(quoted_key, keys.kind()))?;
    if keys.push_key(&key)? {
        push_value(values, value)?;
    }
    Ok(())
}

/// The member of a struct that a key stands for. Plain ASCII keys are matched without allocating.
fn find_member(members: &[Column], key: &[u8], follows_arrow: bool) -> Option<Slot> {
    let name = syntax::unquote(key)?;
    if let Some(column) = members
        .iter()
        .position(|member| *member.name.as_bytes() == *name)
    {
        return Some(Slot {
            column,
            replaces: true,
        });
    }
    let column = if name.is_ascii() {
        members
            .iter()
            .position(|member| member.name.as_bytes().eq_ignore_ascii_case(&name))?
    } else {
        let lower_case = String::from_utf8_lossy(&name).to_lowercase();
        members
            .iter()
            .position(|member| member.name.to_lowercase() == lower_case)?
    };
    Some(Slot {
        column,
        replaces: !follows_arrow,
    })
}
