//! Prints rows to stdout as they come.

mod cells;
mod machine;
mod table;

use std::io::{IsTerminal, Write};

use datafusion::execution::SendableRecordBatchStream;

use crate::failure::Failure;
use crate::terminal;

/// How many rows of a table a terminal shows, until `\rows` changes that.
const DEFAULT_MAX_ROWS: usize = 200;

/// How rows are printed.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
}

/// Prints results in the chosen format.
pub struct Printer {
    pub format: Format,
    /// The most rows of a table that a terminal shows.
    pub max_rows: usize,
    is_terminal: bool,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            max_rows: DEFAULT_MAX_ROWS,
            is_terminal: std::io::stdout().is_terminal(),
        }
    }

    pub async fn print(&self, rows: SendableRecordBatchStream) -> Result<(), Failure> {
        match self.format {
            Format::Table => table::print(self, rows).await,
            _ => machine::print(self, rows).await,
        }
    }

    /// Writes to stdout. A file or a pipe gets the bytes as they are, and a terminal gets control
    /// characters escaped.
    fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        let mut out = std::io::stdout().lock();
        let mut write = |bytes: &[u8]| {
            out.write_all(bytes)?;
            out.flush()
        };
        if self.is_terminal {
            let text = String::from_utf8_lossy(bytes);
            terminal::above_bars(|| write(terminal::escape_controls(&text).as_bytes()))?;
        } else {
            write(bytes)?;
        }
        Ok(())
    }
}
