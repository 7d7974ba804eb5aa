//! Rows as a drawn table. On a terminal it is made to fit, and says what it leaves out.

use console::{Alignment, Term, measure_text_width, pad_str};
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::Printer;
use super::cells::Texts;
use crate::failure::Failure;
use crate::terminal::{self, harmless};

/// Off a terminal, this many rows set the widths. A later, longer value only sticks out.
const MEASURED_ROWS: usize = 1000;
const NARROWEST: usize = 10;
/// So few rows are read in full, as a plan or a statement is, so long values wrap rather than being cut.
const WRAPPED_ROWS: usize = 4;

type Row = Vec<String>;

struct Layout {
    widths: Vec<usize>,
    alignments: Vec<Alignment>,
    overflow: Overflow,
}

#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    StickOut,
    Wrap,
    Cut,
}

fn texts(batch: &RecordBatch) -> Result<Vec<Row>, Failure> {
    let (mut rows, mut text) = (vec![Row::new(); batch.num_rows()], String::new());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut column = Texts::new(field, array)?;
        for (index, row) in rows.iter_mut().enumerate() {
            row.push(if column.get(index, &mut text)? {
                harmless(&text).replace('\t', "\\t")
            } else {
                "NULL".into()
            });
        }
    }
    Ok(rows)
}

pub(super) async fn print(
    printer: &Printer,
    mut stream: SendableRecordBatchStream,
) -> Result<(), Failure> {
    let (schema, mut rows, mut more) = (stream.schema(), Vec::new(), true);
    let wanted = if printer.is_terminal {
        printer.most_rows.saturating_add(1)
    } else {
        MEASURED_ROWS
    };
    while more && rows.len() < wanted {
        match stream.try_next().await? {
            Some(batch) if printer.is_terminal => rows.extend(texts(
                &batch.slice(0, batch.num_rows().min(wanted - rows.len())),
            )?),
            Some(batch) => rows.extend(texts(&batch)?),
            None => more = false,
        }
    }
    let header: Row = schema
        .fields()
        .iter()
        .map(|field| harmless(field.name()).replace('\t', "\\t"))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .chain([&header])
            .flat_map(|row| row[column].lines())
            .map(measure_text_width)
            .max()
            .unwrap_or(0)
    };
    let alignments = schema.fields().iter().map(|field| {
        if field.data_type().is_numeric() {
            Alignment::Right
        } else {
            Alignment::Left
        }
    });
    let mut layout = Layout {
        widths: (0..header.len()).map(width).collect(),
        alignments: alignments.collect(),
        overflow: Overflow::StickOut,
    };
    let mut left_out = Vec::new();
    if printer.is_terminal {
        layout.overflow = if rows.len() <= WRAPPED_ROWS {
            Overflow::Wrap
        } else {
            Overflow::Cut
        };
        layout.fit(Term::stdout().size().1.into());
        if rows.len() > printer.most_rows {
            rows.truncate(printer.most_rows);
            left_out.push(format!("the rows after the first {}", rows.len()));
        }
        left_out.extend((layout.widths.len() < header.len()).then(|| {
            format!(
                "{} of {} columns",
                header.len() - layout.widths.len(),
                header.len()
            )
        }));
    }
    printer.write(
        [
            layout.rule("┌┬┐"),
            layout.draw(&[header]),
            layout.rule("├┼┤"),
            layout.draw(&rows),
        ]
        .concat()
        .as_bytes(),
    )?;
    while !printer.is_terminal
        && more
        && let Some(batch) = stream.try_next().await?
    {
        printer.write(layout.draw(&texts(&batch)?).as_bytes())?;
    }
    printer.write(layout.rule("└┴┘").as_bytes())?;
    if !left_out.is_empty() {
        terminal::say(format!(
            "Left out: {}. The csv and json formats print everything",
            left_out.join(", and ")
        ));
    }
    Ok(())
}

impl Layout {
    /// Narrows the widest columns, and then drops the last ones, until the table fits.
    fn fit(&mut self, available: usize) {
        let total = |widths: &[usize], most: usize| {
            widths
                .iter()
                .map(|width| most.min(*width) + 3)
                .sum::<usize>()
                + 1
        };
        while self.widths.len() > 1 && total(&self.widths, NARROWEST) > available {
            self.widths.pop();
        }
        let most = (2..=available)
            .rev()
            .find(|&most| total(&self.widths, most) <= available)
            .unwrap_or(2);
        self.widths
            .iter_mut()
            .for_each(|width| *width = most.min(*width));
    }

    fn rule(&self, corners: &str) -> String {
        let corner = |at| corners.chars().nth(at).unwrap_or_default().to_string();
        format!(
            "{}{}{}\n",
            corner(0),
            self.widths
                .iter()
                .map(|width| "─".repeat(width + 2))
                .collect::<Vec<_>>()
                .join(&corner(1)),
            corner(2)
        )
    }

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
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0).max(1) {
                for ((cell, &width), &alignment) in
                    cells.iter().zip(&self.widths).zip(&self.alignments)
                {
                    out.extend([
                        "│ ",
                        &pad_str(
                            cell.get(line).map_or("", String::as_str),
                            width,
                            alignment,
                            None,
                        ),
                        " ",
                    ]);
                }
                out += "│\n";
            }
        }
        out
    }
}

/// Lines of at most `width` columns, where a Chinese character takes two.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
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
