//! Writes rows of CSV, TSV and TEXTFILE.

use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, bail, quoted};

use super::cells::{Cells, Shape, encode_base64, entries};
use super::delimited::nested_null;
use super::line_end::LineEnd;
use crate::options::{Delimited, Dialect};

pub(super) fn row(
    dialect: &Delimited,
    line_end: &LineEnd,
    columns: &[(&str, Cells<'_>)],
    row: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let writer = FieldWriter {
        dialect,
        line_end: line_end.written(),
        ends_at_any: *line_end == LineEnd::Any,
    };
    let start = out.len();
    for (index, (name, cells)) in columns.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(&dialect.delimiter);
        }
        writer
            .field(cells, row, out)
            .map_err(|error| error.about(format!("column {name}")))?;
    }
    if out.len() == start && dialect.skip_blank_lines == Some(true) {
        if let Some(quoting) = dialect.quoting
            && dialect.quoted_null
        {
            out.extend([quoting.quote; 2]);
            return Ok(());
        }
        bail!(
            BadData,
            "a row would be a blank line, which this table skips"
        );
    }
    Ok(())
}

struct FieldWriter<'a> {
    dialect: &'a Delimited,
    line_end: &'a [u8],
    /// LF and CR both end lines.
    ends_at_any: bool,
}

impl FieldWriter<'_> {
    fn field(&self, cells: &Cells<'_>, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let Delimited { null, quoting, .. } = self.dialect;
        if cells.array.is_null(row) {
            let data_type = cells.array.data_type();
            if null.is_none()
                && (data_type.is_string()
                    || data_type.is_nested()
                    || *data_type == DataType::Binary)
            {
                bail!(
                    BadData,
                    "OpenCSVSerde has no way to write NULL here. Set 'serialization.null.format'"
                );
            }
            out.extend_from_slice(null.as_deref().unwrap_or_default());
            return Ok(());
        }
        let start = out.len();
        self.value(cells, row, 0, out)?;
        let text = &out[start..];
        let reads_as_null = null.as_deref() == Some(text);
        match quoting {
            Some(quoting) => {
                let is_mark = |byte: u8| byte == quoting.quote || Some(byte) == quoting.escape;
                if reads_as_null
                    || text
                        .iter()
                        .any(|&byte| is_mark(byte) || self.parts_fields(byte))
                {
                    let text = out.split_off(start);
                    out.push(quoting.quote);
                    out.extend(text.into_iter().flat_map(|byte| {
                        std::iter::repeat_n(byte, 1 + usize::from(is_mark(byte)))
                    }));
                    out.push(quoting.quote);
                }
            }
            None if reads_as_null => bail!(
                BadData,
                "the value {} would read back as NULL. Set 'serialization.null.format' to other text",
                quoted(text)
            ),
            None => {}
        }
        Ok(())
    }

    fn parts_fields(&self, byte: u8) -> bool {
        byte == self.dialect.delimiter[0] || self.ends_line(byte)
    }

    fn ends_line(&self, byte: u8) -> bool {
        byte == self.line_end[0] || (self.ends_at_any && byte == b'\r')
    }

    /// `level` counts the nested separators in use around the value.
    fn value(&self, cells: &Cells<'_>, row: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let separate = |first: bool, out: &mut Vec<u8>| {
            out.extend((!first).then_some(self.dialect.nested[level]))
        };
        match &cells.shape {
            Shape::Scalar(spelling) => {
                spelling.write(row, out)?;
                if cells.array.data_type() == &DataType::Binary
                    && self.dialect.dialect == Dialect::LazySimple
                {
                    encode_base64(out, start);
                }
                self.protect(start, level, out)?;
            }
            Shape::List(offsets, items) => {
                for item in entries(offsets, row) {
                    separate(item == offsets[row] as usize, out);
                    self.inner(items, item, level + 1, out)?;
                }
                if out.len() == start && !entries(offsets, row).is_empty() {
                    bail!(
                        BadData,
                        "an array of one empty value would read back as an empty array"
                    );
                }
            }
            Shape::Map(offsets, pair) => {
                for entry in entries(offsets, row) {
                    separate(entry == offsets[row] as usize, out);
                    self.inner(&pair[0], entry, level + 2, out)?;
                    out.push(self.dialect.nested[level + 1]);
                    self.inner(&pair[1], entry, level + 2, out)?;
                }
            }
            Shape::Struct(members) => {
                for (index, (_, member)) in members.iter().enumerate() {
                    separate(index == 0, out);
                    self.inner(member, row, level + 1, out)?;
                }
            }
        }
        Ok(())
    }

    fn inner(&self, cells: &Cells<'_>, row: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let (start, null) = (out.len(), nested_null(self.dialect));
        if cells.array.is_null(row) {
            out.extend_from_slice(null);
            return Ok(());
        }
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

    /// Escapes the text from `start` on, or refuses it if it holds a separator that can't be escaped.
    fn protect(&self, start: usize, level: usize, out: &mut Vec<u8>) -> Result<()> {
        let Delimited {
            delimiter,
            nested,
            quoting,
            escape,
            escape_line_ends,
            ..
        } = self.dialect;
        let is_mark = |byte: u8| nested[..level].contains(&byte) || Some(byte) == *escape;
        let special = |byte: u8| is_mark(byte) || (quoting.is_none() && self.parts_fields(byte));
        if !out[start..].iter().any(|&byte| special(byte)) {
            return Ok(());
        }
        let text = out.split_off(start);
        for (at, &byte) in text.iter().enumerate() {
            // The first byte of a longer delimiter is harmless unless the rest, or the field's end, follows it.
            let may_start = |mark: &[u8]| text[at..].iter().zip(mark).all(|(a, b)| a == b);
            let ends_line = may_start(self.line_end) || (self.ends_at_any && byte == b'\r');
            let splits = ends_line || may_start(delimiter);
            let harmless = !is_mark(byte) && !splits;
            match (escape, byte) {
                _ if !special(byte) || harmless => out.push(byte),
                (Some(escape), b'\n') if *escape_line_ends => out.extend([*escape, b'n']),
                (Some(escape), b'\r') if *escape_line_ends => out.extend([*escape, b'r']),
                (Some(escape), _) if !ends_line => out.extend([*escape, byte]),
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
