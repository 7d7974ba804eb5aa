//! Works out the columns of a delimited file from its first records.

use std::collections::HashSet;
use std::sync::Arc;

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::keys;
use mct_common::types::ColumnType;
use mct_format_core::guess::{Guess, LeadingZero, guess_text};
use mct_format_core::text::Header;
use mct_format_core::{Block, ReadPlan, first_block};
use mct_storage::{FileRef, Folder};

use super::DelimitedFormat;
use super::options::{Dialect, Syntax};

const USUAL_DELIMITERS: [char; 4] = [';', '\t', ',', '|'];
const TEXT: Guess = Guess::Scalar(ColumnType::String);

/// The fields of one record.
type Record = Vec<String>;

pub async fn infer(
    format: &DelimitedFormat,
    plan: &ReadPlan,
    folder: &Folder,
    file: &FileRef,
) -> Result<Guess> {
    // The last line of a header is read too, for the names in it.
    let mut with_names = format.clone();
    with_names.text.header = match format.text.header {
        Header::Lines(lines) => Header::Lines(lines.saturating_sub(1)),
        Header::Detect => Header::Lines(0),
    };
    let plan = Arc::new(ReadPlan {
        format: Arc::new(with_names),
        ..plan.clone()
    });
    match first_block(&plan, folder, file).await? {
        Some(block) => guess_columns(format, &records(format, &block)?),
        None => Ok(Guess::Nothing),
    }
}

/// The block's records, without blank lines.
fn records(format: &DelimitedFormat, block: &Block) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let mut at = 0;
    while at < block.len() {
        let Ok((record, next)) =
            format.with_splitter(block, |splitter| splitter.texts(&block.text, at))
        else {
            bail!(
                BadData,
                "line {}: the quotes don't pair up. Check '{}' and 'quoteChar'",
                block.line_of(at),
                format.syntax.delimiter_property()
            );
        };
        if record != [""] {
            records.push(record);
        }
        at = next;
    }
    Ok(records)
}

fn guess_columns(format: &DelimitedFormat, records: &[Record]) -> Result<Guess> {
    let syntax = &format.syntax;
    let Some((first, rest)) = records.split_first() else {
        return Ok(Guess::Nothing);
    };
    check_delimiter(syntax, first, rest)?;
    let width = records.iter().map(Vec::len).max().unwrap_or(0);
    let mut guesses = vec![Guess::Nothing; width];
    for record in rest {
        widen_by(syntax, record, &mut guesses);
    }

    let is_value = |field: &String| {
        !matches!(
            guess_field(syntax, field),
            Guess::Scalar(ColumnType::String) | Guess::Nothing
        )
    };
    let is_name_above_values = |(field, below): (&String, &Guess)| {
        guess_field(syntax, field) == TEXT
            && !matches!(below, Guess::Scalar(ColumnType::String) | Guess::Nothing)
    };
    let has_header = match format.text.header {
        Header::Lines(lines) => lines > 0,
        Header::Detect if first.iter().any(is_value) => false,
        Header::Detect if rest.is_empty() => return Ok(Guess::Nothing),
        Header::Detect if first.iter().zip(&guesses).any(is_name_above_values) => true,
        Header::Detect => bail!(
            BadData,
            "line 1 could be a header or a row. Set '{}' to 1 if it is a header, or to 0 if it is a row",
            keys::HEADER_LINES
        ),
    };
    if !has_header {
        widen_by(syntax, first, &mut guesses);
    }
    // In Hive, all columns of this SerDe are strings.
    if syntax.dialect == Dialect::OpenCsv {
        guesses.fill(TEXT);
    }
    let names = column_names(if has_header { first } else { &[] }, width);
    Ok(Guess::Struct(names.into_iter().zip(guesses).collect()))
}

/// Refuses records that seem to be split wrongly.
fn check_delimiter(syntax: &Syntax, first: &Record, rest: &[Record]) -> Result<()> {
    let is_in_every_line = |&delimiter: &char| {
        first[0].contains(delimiter)
            && rest
                .iter()
                .all(|record| record.concat().contains(delimiter))
    };
    if first.len() == 1
        && let Some(other) = USUAL_DELIMITERS.into_iter().find(is_in_every_line)
    {
        bail!(
            BadData,
            "every line holds {} and no delimiter. Set '{}' to that, or list the columns",
            quoted(other.to_string()),
            syntax.delimiter_property()
        );
    }
    if !syntax.any_width && rest.iter().any(|record| record.len() != first.len()) {
        bail!(
            BadData,
            "the lines differ in their number of fields. If the first ones are a title, set '{}'",
            keys::HEADER_LINES
        );
    }
    Ok(())
}

fn guess_field(syntax: &Syntax, field: &str) -> Guess {
    if syntax.null.as_deref() == Some(field.as_bytes()) {
        return Guess::Nothing;
    }
    guess_text(field, LeadingZero::Code)
}

fn widen_by(syntax: &Syntax, record: &Record, guesses: &mut [Guess]) {
    for (guess, field) in guesses.iter_mut().zip(record) {
        guess.widen(guess_field(syntax, field));
    }
}

/// The header's names. A column with none, or with a repeated one, is named by its position, as in
/// Hive.
fn column_names(header: &[String], width: usize) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut names = Vec::new();
    for index in 0..width {
        let given = header
            .get(index)
            .map_or(String::new(), |name| name.trim().to_lowercase());
        let is_usable = !given.is_empty() && seen.insert(given.clone());
        names.push(if is_usable {
            given
        } else {
            format!("_c{index}")
        });
    }
    names
}
