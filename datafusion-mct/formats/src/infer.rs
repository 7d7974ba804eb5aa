//! Works out a table's columns from some of its files, and a partition key's type from its values.

use std::sync::Arc;

use futures::future::try_join_all;
use mct_common::error::{Result, bail};
use mct_common::types::{Column, ColumnType};
use mct_format_core::guess::{Guess, LeadingZero, MAX_COLUMNS, guess_text};
use mct_storage::{FileRef, Folder};

use crate::options::FileSpec;

/// The type of a partition key with these values: BIGINT, DATE or STRING.
pub fn infer_text_type<'a>(values: impl IntoIterator<Item = &'a str>) -> ColumnType {
    let mut guess = Guess::Nothing;
    for value in values {
        guess.widen(guess_text(value, LeadingZero::Padding));
    }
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
    let plan = Arc::new(table.plan_without_columns()?);
    let of_file = async |file: &FileRef| {
        let guess = plan.format.infer(&plan, folder, file).await;
        guess.map_err(|error| error.about(folder.location().file(&file.key)))
    };
    let mut row = Guess::Nothing;
    for guess in try_join_all(files.iter().map(of_file)).await? {
        row.widen(guess);
    }
    let ColumnType::Struct(columns) = row.into_type() else {
        bail!(
            Invalid,
            "{} has no rows to infer columns from. List the columns",
            folder.location()
        );
    };
    if columns.len() > MAX_COLUMNS {
        bail!(
            Invalid,
            "the files have more than {MAX_COLUMNS} columns. List those that you need"
        );
    }
    Ok(columns)
}
