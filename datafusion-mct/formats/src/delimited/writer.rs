//! Writes rows of CSV, TSV and TEXTFILE, and refuses a value that they can't hold.

use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, bail, quoted};
use mct_format_core::text::{Cells, LineEnd, NamedCells, Shape, encode_base64, entries};

use super::options::{Quoting, Syntax};

/// Appends one row, without its line end.
pub fn write_record(
    syntax: &Syntax,
    line_end: &LineEnd,
    columns: &[NamedCells<'_>],
    row: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let writer = FieldWriter {
        syntax,
        line_end: line_end.written(),
        cr_ends_line: matches!(line_end, LineEnd::Any),
    };
    let start = out.len();
    for (index, column) in columns.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(&syntax.delimiter);
        }
        writer
            .field(&column.cells, row, out)
            .map_err(|error| error.about(format!("column {}", column.name)))?;
    }
    if out.len() == start && syntax.skip_blank_lines == Some(true) {
        match syntax.quoting {
            Some(Quoting { quote, .. }) if syntax.quoted_null => out.extend([quote, quote]),
            _ => bail!(
                BadData,
                "a row would be a blank line, which this table skips"
            ),
        }
    }
    Ok(())
}

struct FieldWriter<'a> {
    syntax: &'a Syntax,
    line_end: &'a [u8],
    /// A reader takes a CR for a line end too.
    cr_ends_line: bool,
}

impl FieldWriter<'_> {
    fn field(&self, cells: &Cells<'_>, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if cells.array.is_null(row) {
            return self.null(cells.array.data_type(), out);
        }
        let start = out.len();
        self.value(cells, row, 0, out)?;
        let text = &out[start..];
        let reads_as_null = self.syntax.null.as_deref() == Some(text);
        let Some(Quoting { quote, escape }) = self.syntax.quoting else {
            if reads_as_null {
                bail!(
                    BadData,
                    "the value {} would read back as NULL. Set 'serialization.null.format' to other text",
                    quoted(text)
                );
            }
            return Ok(());
        };
        let needs_doubling = |byte: u8| byte == quote || Some(byte) == escape;
        if reads_as_null
            || text
                .iter()
                .any(|&byte| needs_doubling(byte) || self.may_end_field(byte))
        {
            let text = out.split_off(start);
            out.push(quote);
            for byte in text {
                if needs_doubling(byte) {
                    out.push(byte);
                }
                out.push(byte);
            }
            out.push(quote);
        }
        Ok(())
    }

    fn null(&self, data_type: &DataType, out: &mut Vec<u8>) -> Result<()> {
        match &self.syntax.null {
            Some(marker) => out.extend_from_slice(marker),
            // An empty field is a value of these types, and NULL in the others.
            None if data_type.is_string()
                || data_type.is_nested()
                || *data_type == DataType::Binary =>
            {
                bail!(
                    BadData,
                    "OpenCSVSerde has no way to write NULL here. Set 'serialization.null.format'"
                )
            }
            None => {}
        }
        Ok(())
    }

    /// Whether the delimiter or a line end starts with this byte.
    fn may_end_field(&self, byte: u8) -> bool {
        byte == self.syntax.delimiter[0]
            || byte == self.line_end[0]
            || (self.cr_ends_line && byte == b'\r')
    }

    /// Appends a value that is not NULL. `level` counts the nested separators in use around it.
    fn value(&self, cells: &Cells<'_>, row: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let separators = &self.syntax.nested[level..];
        match &cells.shape {
            Shape::Scalar(spelling) => {
                spelling.write(row, out)?;
                if self.syntax.has_base64() && *cells.array.data_type() == DataType::Binary {
                    encode_base64(out, start);
                }
                self.escape(start, level, out)?;
            }
            Shape::List { offsets, items } => {
                for (index, item) in entries(offsets, row).enumerate() {
                    if index > 0 {
                        out.push(separators[0]);
                    }
                    self.item(items, item, level + 1, out)?;
                }
                if out.len() == start && !entries(offsets, row).is_empty() {
                    bail!(
                        BadData,
                        "an array of one empty value would read back as an empty array"
                    );
                }
            }
            Shape::Map {
                offsets,
                keys,
                values,
            } => {
                for (index, entry) in entries(offsets, row).enumerate() {
                    if index > 0 {
                        out.push(separators[0]);
                    }
                    self.item(keys, entry, level + 2, out)?;
                    out.push(separators[1]);
                    self.item(values, entry, level + 2, out)?;
                }
            }
            Shape::Struct(members) => {
                for (index, member) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(separators[0]);
                    }
                    self.item(&member.cells, row, level + 1, out)?;
                }
            }
        }
        Ok(())
    }

    /// Appends a part of a nested value.
    fn item(&self, cells: &Cells<'_>, row: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let null = self.syntax.nested_null();
        if cells.array.is_null(row) {
            out.extend_from_slice(null);
            return Ok(());
        }
        let start = out.len();
        self.value(cells, row, level, out)?;
        if &out[start..] == null {
            bail!(
                BadData,
                "the nested value {} would read back as NULL",
                quoted(null)
            );
        }
        Ok(())
    }

    /// Escapes the text from `start` on, or refuses it if it holds a separator that can't be
    /// escaped.
    fn escape(&self, start: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let Syntax {
            delimiter,
            nested,
            quoting,
            escape,
            escape_line_ends,
            ..
        } = self.syntax;
        let is_special = |byte: u8| nested[..level].contains(&byte) || Some(byte) == *escape;
        // Quotes protect the delimiter and line ends, but not the nested separators.
        let is_suspect =
            |byte: u8| is_special(byte) || (quoting.is_none() && self.may_end_field(byte));
        if !out[start..].iter().any(|&byte| is_suspect(byte)) {
            return Ok(());
        }
        let text = out.split_off(start);
        for (at, &byte) in text.iter().enumerate() {
            // The first byte of a longer delimiter is harmless unless the rest, or the field's end,
            // follows it.
            let may_start = |mark: &[u8]| text[at..].iter().zip(mark).all(|(a, b)| a == b);
            let ends_line = may_start(self.line_end) || (self.cr_ends_line && byte == b'\r');
            let is_harmful =
                is_suspect(byte) && (is_special(byte) || ends_line || may_start(delimiter));
            match (*escape, byte) {
                _ if !is_harmful => out.push(byte),
                (Some(escape), b'\n') if *escape_line_ends => out.extend([escape, b'n']),
                (Some(escape), b'\r') if *escape_line_ends => out.extend([escape, b'r']),
                (Some(escape), _) if !ends_line => out.extend([escape, byte]),
                _ if ends_line => bail!(
                    BadData,
                    "the value {} holds a line delimiter. Set 'escape.delim' and 'serialization.escape.crlf' = 'true', or use another format",
                    quoted(&text)
                ),
                _ => bail!(
                    BadData,
                    "the value {} holds the delimiter {}. Set 'escape.delim' (ESCAPED BY), or use another format",
                    quoted(&text),
                    quoted([byte])
                ),
            }
        }
        Ok(())
    }
}
