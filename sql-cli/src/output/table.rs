//! Rows as a drawn table. On a terminal it is made to fit, and says what it leaves out.

use console::{Alignment, Term, measure_text_width, pad_str};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::Printer;
use super::cells::Texts;
use crate::failure::Failure;
use crate::terminal::{self, escape_controls};

/// Off a terminal, this many rows set the widths. A later, longer value only sticks out.
const MEASURED_ROWS: usize = 1000;
/// Rather than make columns narrower than this, the last ones are left out.
const MIN_SHARED_WIDTH: usize = 10;
/// Even a lone column is this wide, which holds any one character.
const MIN_WIDTH: usize = 2;
/// What a column takes beside its text: a line on its left, and a space on each side.
const COLUMN_FRAME_WIDTH: usize = 3;
/// A result of so few rows, such as a plan, is meant to be read in full. So its long values wrap
/// rather than being cut.
const WRAPPED_ROWS: usize = 4;

type Row = Vec<String>;

/// How the columns are drawn.
struct Layout {
    /// One for each column that is shown. They don't include the frame.
    widths: Vec<usize>,
    alignments: Vec<Alignment>,
    overflow: Overflow,
}

/// What happens to a value that is wider than its column.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    StickOut,
    Wrap,
    Cut,
}

/// A name or a value as a cell shows it. A tab has no fixed width, so it is escaped too.
fn cell_text(text: &str) -> String {
    escape_controls(text).replace('\t', "\\t")
}

fn texts(batch: &RecordBatch) -> Result<Vec<Row>, Failure> {
    let mut rows = vec![Row::new(); batch.num_rows()];
    let mut text = String::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut column = Texts::new(field, array)?;
        for (index, row) in rows.iter_mut().enumerate() {
            if column.get(index, &mut text)? {
                row.push(cell_text(&text));
            } else {
                row.push("NULL".into());
            }
        }
    }
    Ok(rows)
}

fn header(schema: &Schema) -> Row {
    schema
        .fields()
        .iter()
        .map(|field| cell_text(field.name()))
        .collect()
}

pub(super) async fn print(
    printer: &Printer,
    stream: SendableRecordBatchStream,
) -> Result<(), Failure> {
    if printer.is_terminal {
        print_fitted(printer, stream).await
    } else {
        print_all(printer, stream).await
    }
}

/// Prints every row in full, as the rows come.
async fn print_all(printer: &Printer, stream: SendableRecordBatchStream) -> Result<(), Failure> {
    let schema = stream.schema();
    let mut batches = stream.fuse();
    let mut rows = Vec::new();
    while rows.len() < MEASURED_ROWS
        && let Some(batch) = batches.try_next().await?
    {
        rows.extend(texts(&batch)?);
    }
    let layout = Layout::measure(&schema, &rows);
    printer.write(layout.draw_top(header(&schema), &rows).as_bytes())?;
    while let Some(batch) = batches.try_next().await? {
        printer.write(layout.draw(&texts(&batch)?).as_bytes())?;
    }
    printer.write(layout.rule('└', '┴', '┘').as_bytes())
}

/// Prints the first rows, in the terminal's width.
async fn print_fitted(
    printer: &Printer,
    mut stream: SendableRecordBatchStream,
) -> Result<(), Failure> {
    let schema = stream.schema();
    // One more row tells whether any are left out.
    let wanted = printer.max_rows.saturating_add(1);
    let mut rows = Vec::new();
    while rows.len() < wanted
        && let Some(batch) = stream.try_next().await?
    {
        let taken = batch.num_rows().min(wanted - rows.len());
        rows.extend(texts(&batch.slice(0, taken))?);
    }
    let mut layout = Layout::measure(&schema, &rows);
    layout.overflow = if rows.len() <= WRAPPED_ROWS {
        Overflow::Wrap
    } else {
        Overflow::Cut
    };
    let (_, terminal_width) = Term::stdout().size();
    layout.fit(terminal_width.into());

    let mut left_out = Vec::new();
    if rows.len() > printer.max_rows {
        rows.truncate(printer.max_rows);
        left_out.push(format!("the rows after the first {}", rows.len()));
    }
    let columns = schema.fields().len();
    if layout.widths.len() < columns {
        left_out.push(format!(
            "{} of {columns} columns",
            columns - layout.widths.len()
        ));
    }

    printer.write(layout.draw_top(header(&schema), &rows).as_bytes())?;
    printer.write(layout.rule('└', '┴', '┘').as_bytes())?;
    if !left_out.is_empty() {
        terminal::say(format!(
            "Left out: {}. The csv and json formats print everything",
            left_out.join(", and ")
        ));
    }
    Ok(())
}

impl Layout {
    /// Makes each column as wide as its name and its values in these rows.
    fn measure(schema: &Schema, rows: &[Row]) -> Self {
        let header = header(schema);
        let mut widths = Vec::new();
        let mut alignments = Vec::new();
        for (column, field) in schema.fields().iter().enumerate() {
            let lines = rows
                .iter()
                .chain([&header])
                .flat_map(|row| row[column].lines());
            widths.push(lines.map(measure_text_width).max().unwrap_or(0));
            alignments.push(if field.data_type().is_numeric() {
                Alignment::Right
            } else {
                Alignment::Left
            });
        }
        Self {
            widths,
            alignments,
            overflow: Overflow::StickOut,
        }
    }

    /// The table's width if no column were wider than `limit`.
    fn total_width(&self, limit: usize) -> usize {
        let columns = self
            .widths
            .iter()
            .map(|&width| width.min(limit) + COLUMN_FRAME_WIDTH);
        // The last column has a line on its right too.
        columns.sum::<usize>() + 1
    }

    /// Narrows the widest columns, and drops the last ones if that is not enough, until the table
    /// fits.
    fn fit(&mut self, available: usize) {
        while self.widths.len() > 1 && self.total_width(MIN_SHARED_WIDTH) > available {
            self.widths.pop();
        }
        let limit = (MIN_WIDTH..=available)
            .rev()
            .find(|&limit| self.total_width(limit) <= available)
            .unwrap_or(MIN_WIDTH);
        for width in &mut self.widths {
            *width = limit.min(*width);
        }
    }

    /// A horizontal line, with these characters where it meets the vertical ones.
    fn rule(&self, left: char, middle: char, right: char) -> String {
        let spans: Vec<_> = self
            .widths
            .iter()
            .map(|width| "─".repeat(width + 2))
            .collect();
        format!("{left}{}{right}\n", spans.join(&middle.to_string()))
    }

    /// The header between its lines, and the first rows.
    fn draw_top(&self, header: Row, rows: &[Row]) -> String {
        [
            self.rule('┌', '┬', '┐'),
            self.draw(&[header]),
            self.rule('├', '┼', '┤'),
            self.draw(rows),
        ]
        .concat()
    }

    /// The lines that a cell takes in a column of this width.
    fn lines(&self, cell: &str, width: usize) -> Vec<String> {
        match self.overflow {
            Overflow::StickOut => cell.lines().map(Into::into).collect(),
            Overflow::Cut => vec![cut(&cell.replace('\n', "\\n"), width)],
            Overflow::Wrap => cell.lines().flat_map(|line| wrap(line, width)).collect(),
        }
    }

    fn draw(&self, rows: &[Row]) -> String {
        let mut out = String::new();
        for row in rows {
            let cells: Vec<_> = row
                .iter()
                .zip(&self.widths)
                .map(|(cell, &width)| self.lines(cell, width))
                .collect();
            let height = cells.iter().map(Vec::len).max().unwrap_or(0).max(1);
            for line in 0..height {
                for (column, cell) in cells.iter().enumerate() {
                    let text = cell.get(line).map_or("", String::as_str);
                    let padded = pad_str(text, self.widths[column], self.alignments[column], None);
                    out.extend(["│ ", &padded, " "]);
                }
                out += "│\n";
            }
        }
        out
    }
}

/// Lines of at most `width` columns, where a Chinese character takes two.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for c in text.chars() {
        let needs = measure_text_width(c.encode_utf8(&mut [0; 4]));
        if used + needs > width && used > 0 {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        line.push(c);
        used += needs;
    }
    lines.push(line);
    lines
}

/// As much of the text as fits, with an ellipsis if that is not all.
fn cut(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        text.into()
    } else {
        wrap(text, width - 1).swap_remove(0) + "…"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_fits_with_chinese_text() {
        for overflow in [Overflow::Cut, Overflow::Wrap] {
            let mut layout = Layout {
                widths: vec![2, 60, 30, 30],
                alignments: vec![Alignment::Left; 4],
                overflow,
            };
            layout.fit(40);
            let drawn = layout.draw(&[vec![
                "12".into(),
                "杭州".repeat(15),
                "x".repeat(30),
                "y".repeat(30),
            ]]);
            assert_eq!(layout.widths, [2, 14, 14]);
            assert!(
                drawn.lines().all(|line| measure_text_width(line) == 40),
                "{drawn}"
            );
        }
    }
}
