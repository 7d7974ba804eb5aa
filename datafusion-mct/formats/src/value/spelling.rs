//! Writes scalars as text that Hive, and we, read back unchanged.

use std::io::Write;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use mct_common::error::{Error, ErrorKind, Result, bail, quoted};

use super::parse::instant;
use crate::options::ValueRules;

const TIME: &str = "%Y-%m-%d %H:%M:%S%.f";
const OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some(TIME))
    .with_timestamp_tz_format(Some(TIME));

pub struct Spelling<'a> {
    array: &'a dyn Array,
    formatter: ArrayFormatter<'a>,
    /// The time formats of the table that will read the text back.
    read_by: Option<&'a [String]>,
}

impl<'a> Spelling<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(Self {
            array,
            formatter: ArrayFormatter::try_new(array, &OPTIONS)?,
            read_by: None,
        })
    }

    /// Refuses a date or time that a table with these rules would read as another, or not at all.
    pub fn for_table(array: &'a dyn Array, rules: &'a ValueRules) -> Result<Self> {
        Ok(Self {
            read_by: array
                .data_type()
                .is_temporal()
                .then_some(&rules.time_formats),
            ..Self::new(array)?
        })
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        match self.array.data_type() {
            DataType::Utf8View => {
                out.extend_from_slice(self.array.as_string_view().value(row).as_bytes())
            }
            DataType::Utf8 => {
                out.extend_from_slice(self.array.as_string::<i32>().value(row).as_bytes())
            }
            DataType::Binary => out.extend_from_slice(self.array.as_binary::<i32>().value(row)),
            data_type => {
                self.formatter
                    .value(row)
                    .write(&mut Bytes(out))
                    .map_err(|cause| Error::wrap(ErrorKind::BadData, cause))?;
                if data_type.is_floating() && out[start..].ends_with(b"inf") {
                    out.truncate(out.len() - 3);
                    out.write_all(b"Infinity")?;
                }
            }
        }
        self.read_by
            .map_or(Ok(()), |formats| check_time(&out[start..], formats))
    }
}

fn check_time(text: &[u8], formats: &[String]) -> Result<()> {
    if !text.first().is_some_and(u8::is_ascii_digit) {
        bail!(
            BadData,
            "{} is outside the years 0 to 9999, so it would not read back from text",
            quoted(text)
        );
    }
    if !formats.is_empty() && instant(text, formats) != instant(text, &[]) {
        bail!(
            BadData,
            "{} would read back as another time, because of the table's 'timestamp.formats'",
            quoted(text)
        );
    }
    Ok(())
}

struct Bytes<'a>(&'a mut Vec<u8>);

impl std::fmt::Write for Bytes<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
