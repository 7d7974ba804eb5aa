//! Works out a table's columns from some of its files.

use std::sync::Arc;

use futures::{TryStreamExt, future};
use itertools::Itertools;

use super::columnar::ColumnarFile;
use super::decoder::ReadPlan;
use super::text::json::{key_name, syntax_error};
use super::text::records::Splitter;
use super::text::{Block, json_syntax, text_blocks};
use super::value::parse;
use crate::definition::{
    Column, ColumnType, Delimited, Dialect, Format, Header, MAX_TYPE_DEPTH, TableDefinition, Text, keys,
};
use crate::error::{Result, bail, error};
use crate::storage::{FileRef, Folder};

const SAMPLE_BYTES: usize = 1 << 20;
const MOST_COLUMNS: usize = 10_000;

/// What the values seen so far could be.
#[derive(Debug, Clone, Default, PartialEq)]
enum Guess {
    #[default]
    Nothing,
    Scalar(ColumnType),
    Array(Box<Guess>),
    Struct(Vec<(String, Guess)>),
}

impl Guess {
    fn widen(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Nothing) => {}
            (Self::Nothing, other) => *self = other,
            (Self::Scalar(kind), Self::Scalar(other)) => *kind = wider(kind, &other),
            (Self::Array(item), Self::Array(other)) => item.widen(*other),
            (Self::Struct(members), Self::Struct(others)) => {
                for (position, (name, other)) in others.into_iter().enumerate() {
                    let in_place = members.get(position).is_some_and(|(known, _)| *known == name).then_some(position);
                    match in_place.or_else(|| members.iter().position(|(known, _)| *known == name)) {
                        Some(index) => members[index].1.widen(other),
                        None if members.len() <= MOST_COLUMNS => members.push((name, other)),
                        None => {}
                    }
                }
            }
            _ => *self = Self::Scalar(ColumnType::String),
        }
    }

    fn of_type(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Array(item) => Self::Array(Box::new(Self::of_type(*item))),
            ColumnType::Struct(members) => {
                Self::Struct(members.into_iter().map(|member| (member.name, Self::of_type(member.kind))).collect())
            }
            other => Self::Scalar(other),
        }
    }

    fn into_type(self) -> ColumnType {
        match self {
            Self::Scalar(kind) => kind,
            Self::Array(item) => ColumnType::Array(Box::new(item.into_type())),
            Self::Struct(members) if !members.is_empty() => ColumnType::Struct(
                members.into_iter().map(|(name, guess)| Column::new(&name, guess.into_type())).collect(),
            ),
            _ => ColumnType::String,
        }
    }
}

fn wider(a: &ColumnType, b: &ColumnType) -> ColumnType {
    use ColumnType as T;
    let ladders = [
        &[T::Tinyint, T::Smallint, T::Int, T::Bigint, T::Double][..],
        &[T::Date, T::Datetime, T::Timestamp, T::TimestampNanos],
    ];
    let on_ladder = |ladder: &&[T]| {
        Some(ladder[ladder.iter().position(|k| k == a)?.max(ladder.iter().position(|k| k == b)?)].clone())
    };
    match (a, b) {
        _ if a == b => a.clone(),
        (T::Decimal(p, s), T::Decimal(q, t)) => {
            let scale = *s.max(t);
            T::Decimal(((*p as i8 - s).max(*q as i8 - t) + scale).min(38) as u8, scale)
        }
        (T::Map(key, value), T::Map(other_key, other_value)) => {
            T::Map(Box::new(wider(key, other_key)), Box::new(wider(value, other_value)))
        }
        (T::Float, other) | (other, T::Float) => wider(&T::Double, other),
        _ => ladders.iter().find_map(on_ladder).unwrap_or(T::String),
    }
}

/// A number with a leading zero is taken for a code, unless `padded` numbers are usual.
fn guess_text(text: &str, padded: bool) -> Guess {
    let text = text.trim().as_bytes();
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    Guess::Scalar(match digits {
        [] => return Guess::Nothing,
        [b'0', b'0'..=b'9', ..] if !padded && digits.iter().all(u8::is_ascii_digit) => ColumnType::String,
        _ if digits.iter().all(u8::is_ascii_digit) => {
            parse::integer(text).map_or(ColumnType::String, |_| ColumnType::Bigint)
        }
        _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => ColumnType::Boolean,
        [b'0'..=b'9' | b'.', ..] | b"NaN" | b"Infinity" if parse::float::<f64>(text).is_some() => ColumnType::Double,
        _ if parse::instant(text, &[]).is_some() => {
            if text.len() <= 10 {
                ColumnType::Date
            } else {
                ColumnType::Timestamp
            }
        }
        _ => ColumnType::String,
    })
}

/// The type of a partition key with these values.
pub(crate) fn infer_text_type<'a>(values: impl IntoIterator<Item = &'a str>) -> ColumnType {
    let mut guess = Guess::Nothing;
    values.into_iter().for_each(|value| guess.widen(guess_text(value, true)));
    match guess.into_type() {
        kind @ (ColumnType::Bigint | ColumnType::Date) => kind,
        _ => ColumnType::String,
    }
}

/// The columns of all the files, by name, each of a type that holds what any of them has.
pub(crate) async fn infer_columns(table: &TableDefinition, folder: &Folder, files: &[FileRef]) -> Result<Vec<Column>> {
    let mut plan = ReadPlan::new(table, Vec::new(), 1)?;
    let mut header = Header::Lines(0);
    if let Format::Text(Text::Delimited(_), options) = &mut plan.format {
        // The last header line is kept, for the names in it.
        header = options.header;
        options.header = Header::Lines(if let Header::Lines(lines) = header { lines.saturating_sub(1) } else { 0 });
    }
    let plan = Arc::new(plan);
    let of_file = async |file: &FileRef| {
        let Format::Text(text, _) = &plan.format else {
            let fields = ColumnarFile::open(&plan, folder, file, None).await?.fields().clone();
            return Ok(Guess::of_type(ColumnType::Struct(
                fields.iter().map(|field| Column::from_arrow(field)).try_collect()?,
            )));
        };
        let Some(block) = text_blocks(&plan, folder, file, SAMPLE_BYTES, |_| {}).try_next().await? else {
            return Ok(Guess::Nothing);
        };
        match text {
            Text::Json => guess_json_rows(&block),
            Text::Delimited(dialect) => guess_delimited_rows(&block, dialect, header),
        }
    };
    let named =
        async |file: &FileRef| of_file(file).await.map_err(|error| error.about(folder.location().file(&file.key)));
    let mut row = Guess::Nothing;
    future::try_join_all(files.iter().map(named)).await?.into_iter().for_each(|guess| row.widen(guess));
    match row.into_type() {
        ColumnType::Struct(columns) if columns.len() <= MOST_COLUMNS => Ok(columns),
        ColumnType::Struct(_) => {
            bail!(Invalid, "the files have more than {MOST_COLUMNS} columns. List those that you need")
        }
        _ => bail!(Invalid, "{} has no rows to infer columns from. List the columns", folder.location()),
    }
}

fn guess_json_rows(block: &Block) -> Result<Guess> {
    let (mut row, mut at) = (Guess::Nothing, json_syntax::next_object(&block.text, 0, block.in_array));
    while at < block.len() {
        let end = json_syntax::members(&block.text, at, |_, _| {}).map_err(|fault| syntax_error(block, at, fault))?;
        row.widen(guess_json(&block.text[at..end], 0));
        at = json_syntax::next_object(&block.text, end, block.in_array);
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
            json_syntax::items(value).into_iter().for_each(|item| guess.widen(guess_json(item, depth + 1)));
            guess = Guess::Array(Box::new(guess));
        }
        b'"' | b'{' | b'[' => guess = Guess::Scalar(ColumnType::String),
        _ => guess = guess_text(&String::from_utf8_lossy(value), false),
    }
    guess
}

fn guess_delimited_rows(block: &Block, dialect: &Delimited, header: Header) -> Result<Guess> {
    let splitter = Splitter { dialect, newline: block.newline };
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
    let Some((first, rest)) = rows.split_first() else { return Ok(Guess::Nothing) };
    if let [only] = &first[..]
        && let Some(other) = [';', '\t', ',', '|']
            .into_iter()
            .find(|&c| only.contains(c) && rest.iter().all(|row| row.concat().contains(c)))
    {
        let (found, property) = (crate::error::quoted(other.to_string()), dialect.delimiter_property());
        bail!(BadData, "every line holds {found} and no delimiter. Set '{property}' to that, or list the columns");
    }
    if !dialect.any_width && rest.iter().any(|row| row.len() != first.len()) {
        bail!(
            BadData,
            "the lines differ in their number of fields. If the first ones are a title, set '{}'",
            keys::HEADER_LINES
        );
    }
    let guess = |text: &String| {
        if dialect.null.as_deref() == Some(text.as_bytes()) { Guess::Nothing } else { guess_text(text, false) }
    };
    let mut guesses = vec![Guess::Nothing; rows.iter().map(Vec::len).max().unwrap_or(0)];
    rest.iter().flat_map(|row| row.iter().enumerate()).for_each(|(index, text)| guesses[index].widen(guess(text)));

    let text = Guess::Scalar(ColumnType::String);
    let has_header = match header {
        Header::Lines(lines) => lines > 0,
        Header::Detect if first.iter().any(|field| guess(field) != text && guess(field) != Guess::Nothing) => false,
        Header::Detect if rest.is_empty() => return Ok(Guess::Nothing),
        Header::Detect
            if first
                .iter()
                .zip(&guesses)
                .any(|(name, below)| guess(name) == text && ![&text, &Guess::Nothing].contains(&below)) =>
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
            if dialect.dialect == Dialect::OpenCsv { text.clone() } else { found },
        )
    };
    Ok(Guess::Struct(guesses.into_iter().enumerate().map(column).collect()))
}
