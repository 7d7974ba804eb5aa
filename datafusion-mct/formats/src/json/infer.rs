//! Works out the columns of a JSON file from its first objects.

use mct_common::error::Result;
use mct_common::types::{ColumnType, MAX_TYPE_DEPTH};
use mct_format_core::Block;
use mct_format_core::guess::{Guess, LeadingZero, guess_text};

use super::framing::Framing;
use super::reader::syntax_error;
use super::syntax;

pub fn guess_rows(block: &Block) -> Result<Guess> {
    let framing = Framing::of(block);
    let mut row = Guess::Nothing;
    let mut start = framing.next_object(&block.text, 0, &block.line_end);
    while start < block.len() {
        let end = syntax::members(&block.text, start, |_, _| {})
            .map_err(|error| syntax_error(block, start, error))?;
        row.widen(guess_value(&block.text[start..end], 0));
        start = framing.next_object(&block.text, end, &block.line_end);
    }
    Ok(row)
}

/// The type of a well-formed value. What is nested too deeply for a column is kept as text.
fn guess_value(value: &[u8], depth: usize) -> Guess {
    match value[0] {
        b'n' => Guess::Nothing,
        b'{' if depth <= MAX_TYPE_DEPTH => {
            let mut members = Vec::new();
            _ = syntax::members(value, 0, |key, range| {
                let name = syntax::key_text(key).to_lowercase();
                if !name.is_empty() {
                    members.push((name, guess_value(&value[range], depth + 1)));
                }
            });
            // Widening merges the keys that differ only in case.
            let mut guess = Guess::Struct(Vec::new());
            guess.widen(Guess::Struct(members));
            guess
        }
        b'[' if depth <= MAX_TYPE_DEPTH => {
            let mut guess = Guess::Nothing;
            for item in syntax::items(value) {
                guess.widen(guess_value(item, depth + 1));
            }
            Guess::Array(Box::new(guess))
        }
        b'"' | b'{' | b'[' => Guess::Scalar(ColumnType::String),
        _ => guess_text(&String::from_utf8_lossy(value), LeadingZero::Code),
    }
}
