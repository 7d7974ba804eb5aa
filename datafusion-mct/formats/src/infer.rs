//! Works out a table's columns from some of its files.

use std::sync::Arc;

use futures::{TryStreamExt, future};
use itertools::Itertools;
use mct_common::error::{Result, bail, error};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType, MAX_TYPE_DEPTH};
use mct_storage::{FileRef, Folder};

use super::columnar::ColumnarFile;
use super::decoder::ReadPlan;
use super::guess::{Guess, MAX_COLUMNS, guess_text};
use super::text::json::{key_name, syntax_error};
use super::text::{Block, json_syntax, text_blocks};
use crate::options::{Delimited, Dialect, FileSpec, Format, Header, Text};

const SAMPLE_BYTES: usize = 1 << 20;

/// The type of a partition key with these values.
pub fn infer_text_type<'a>(values: impl IntoIterator<Item = &'a str>) -> ColumnType {
    let mut guess = Guess::Nothing;
    values
        .into_iter()
        .for_each(|value| guess.widen(guess_text(value, true)));
    match guess.into_type() {
        kind @ (ColumnType::Bigint | ColumnType::Date) => kind,
        _ => ColumnType::String,
    }
}

/// The columns of all the files, by name, each of a type that holds what any of them has.
pub async fn infer_columns(
    table: FileSpec<'_>,
    folder: &Folder,
    files: &[FileRef],
) -> Result<Vec<Column>> {
    let mut plan = ReadPlan::new(table, Vec::new(), 1)?;
    let mut header = Header::Lines(0);
    if let Format::Text(Text::Delimited(_), options) = &mut plan.format {
        // The last header line is kept, for the names in it.
        header = options.header;
        options.header = Header::Lines(if let Header::Lines(lines) = header {
            lines.saturating_sub(1)
        } else {
            0
        });
    }
    let plan = Arc::new(plan);
    let of_file = async |file: &FileRef| {
        let Format::Text(text, _) = &plan.format else {
            let fields = ColumnarFile::open(&plan, folder, file, None)
                .await?
                .fields()
                .clone();
            return Ok(Guess::of_type(ColumnType::Struct(
                fields
                    .iter()
                    .map(|field| Column::from_arrow(field))
                    .try_collect()?,
            )));
        };
        let Some(block) = text_blocks(&plan, folder, file, SAMPLE_BYTES, |_| {})
            .try_next()
            .await?
        else {
            return Ok(Guess::Nothing);
        };
        match text {
            Text::Json => guess_json_rows(&block),
            Text::Delimited(dialect) => guess_delimited_rows(&block, dialect, header),
        }
    };
    let named = async |file: &FileRef| {
        of_file(file)
            .await
            .map_err(|error| error.about(folder.location().file(&file.key)))
    };
    let mut row = Guess::Nothing;
    future::try_join_all(files.iter().map(named))
        .await?
        .into_iter()
        .for_each(|guess| row.widen(guess));
    match row.into_type() {
        ColumnType::Struct(columns) if columns.len() <= MAX_COLUMNS => Ok(columns),
        ColumnType::Struct(_) => {
            bail!(
                Invalid,
                "the files have more than {MAX_COLUMNS} columns. List those that you need"
            )
        }
        _ => bail!(
            Invalid,
            "{} has no rows to infer columns from. List the columns",
            folder.location()
        ),
    }
}

fn guess_json_rows(block: &Block) -> Result<Guess> {
    let (mut row, mut at) = (
        Guess::Nothing,
        json_syntax::next_object(&block.text, 0, block.in_array, &block.line_end),
    );
    while at < block.len() {
        let end = json_syntax::members(&block.text, at, |_, _| {})
            .map_err(|fault| syntax_error(block, at, fault))?;
        row.widen(guess_json(&block.text[at..end], 0));
        at = json_syntax::next_object(&block.text, end, block.in_array, &block.line_end);
    }
    Ok(row)
}

fn guess_json(value: &[u8], depth: usize) -> Guess {
    let mut guess = Guess::Nothing;
    match value[0] {
        b'n' => {}
        b'{' if depth <= MAX_TYPE_DEPTH => {
            let mut members = Vec::new();
            _ = json_syntax::members(value, 0, |key, found| {
                members.push((key_name(key), guess_json(&value[found], depth + 1)))
            });
            members.retain(|(name, _)| !name.is_empty());
            guess = Guess::Struct(Vec::new());
            guess.widen(Guess::Struct(members));
        }
        b'[' if depth <= MAX_TYPE_DEPTH => {
            json_syntax::items(value)
                .into_iter()
                .for_each(|item| guess.widen(guess_json(item, depth + 1)));
            guess = Guess::Array(Box::new(guess));
        }
        b'"' | b'{' | b'[' => guess = Guess::Scalar(ColumnType::String),
        _ => guess = guess_text(&String::from_utf8_lossy(value), false),
    }
    guess
}

fn guess_delimited_rows(block: &Block, dialect: &Delimited, header: Header) -> Result<Guess> {
    let splitter = block.splitter(dialect);
    let (mut rows, mut at) = (Vec::new(), 0);
    while at < block.len() {
        let (row, next) = splitter.texts(&block.text, at).map_err(|_| {
            error!(
                BadData,
                "line {}: the quotes don't pair up. Check '{}' and 'quoteChar'",
                block.line_of(at),
                dialect.delimiter_property()
            )
        })?;
        rows.extend((row != [""]).then_some(row));
        at = next;
    }
    let Some((first, rest)) = rows.split_first() else {
        return Ok(Guess::Nothing);
    };
    if let [only] = &first[..]
        && let Some(other) = [';', '\t', ',', '|']
            .into_iter()
            .find(|&c| only.contains(c) && rest.iter().all(|row| row.concat().contains(c)))
    {
        let (found, property) = (
            mct_common::error::quoted(other.to_string()),
            dialect.delimiter_property(),
        );
        bail!(
            BadData,
            "every line holds {found} and no delimiter. Set '{property}' to that, or list the columns"
        );
    }
    if !dialect.any_width && rest.iter().any(|row| row.len() != first.len()) {
        bail!(
            BadData,
            "the lines differ in their number of fields. If the first ones are a title, set '{}'",
            keys::HEADER_LINES
        );
    }
    let guess = |text: &String| {
        if dialect.null.as_deref() == Some(text.as_bytes()) {
            Guess::Nothing
        } else {
            guess_text(text, false)
        }
    };
    let mut guesses = vec![Guess::Nothing; rows.iter().map(Vec::len).max().unwrap_or(0)];
    rest.iter()
        .flat_map(|row| row.iter().enumerate())
        .for_each(|(index, text)| guesses[index].widen(guess(text)));

    let text = Guess::Scalar(ColumnType::String);
    let has_header = match header {
        Header::Lines(lines) => lines > 0,
        Header::Detect
            if first
                .iter()
                .any(|field| guess(field) != text && guess(field) != Guess::Nothing) =>
        {
            false
        }
        Header::Detect if rest.is_empty() => return Ok(Guess::Nothing),
        Header::Detect
            if first.iter().zip(&guesses).any(|(name, below)| {
                guess(name) == text && ![&text, &Guess::Nothing].contains(&below)
            }) =>
        {
            true
        }
        Header::Detect => bail!(
            BadData,
            "line 1 could be a header or a row. Set '{}' to 1 if it is a header, or to 0 if it is a row",
            keys::HEADER_LINES
        ),
    };
    let mut names = std::collections::HashSet::new();
    let column = |(index, mut found): (usize, Guess)| {
        let given = first
            .get(index)
            .map(|name| name.trim().to_lowercase())
            .filter(|name| has_header && !name.is_empty() && names.insert(name.clone()));
        if !has_header {
            found.widen(first.get(index).map_or(Guess::Nothing, guess));
        }
        (
            given.unwrap_or_else(|| format!("_c{index}")),
            if dialect.dialect == Dialect::OpenCsv {
                text.clone()
            } else {
                found
            },
        )
    };
    Ok(Guess::Struct(
        guesses.into_iter().enumerate().map(column).collect(),
    ))
}
