//! Prints rows to stdout as they come.

mod cells;
mod machine;
mod table;

use std::io::{IsTerminal, Write};

use datafusion::execution::SendableRecordBatchStream;

use crate::failure::Failure;
use crate::terminal;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
}

pub struct Printer {
    pub format: Format,
    /// The most rows of a table that a terminal shows.
    pub most_rows: usize,
    is_terminal: bool,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            most_rows: 200,
            is_terminal: std::io::stdout().is_terminal(),
        }
    }

    pub async fn print(&self, rows: SendableRecordBatchStream) -> Result<(), Failure> {
        match self.format {
            Format::Table => table::print(self, rows).await,
            _ => machine::print(self, rows).await,
        }
    }

    /// Data reaches a file or a pipe as it is, and a terminal without what could drive it.
    fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        let mut out = std::io::stdout().lock();
        if self.is_terminal {
            terminal::above_bars(|| {
                out.write_all(terminal::harmless(&String::from_utf8_lossy(bytes)).as_bytes())
                    .and_then(|()| out.flush())
            })?;
        } else {
            out.write_all(bytes).and_then(|()| out.flush())?;
        }
        Ok(())
    }
}
