//! Why the shell stops, and how it says so.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use console::{measure_text_width, style};
use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion_mct::{Error, ErrorKind};

use crate::terminal;

/// What shells report for a process that SIGINT ended: 128 and the signal's number.
const EXIT_INTERRUPTED: u8 = 130;
/// A longer line of a script is not shown under its error.
const MAX_SHOWN_LINE_BYTES: usize = 200;

/// Why a script or a command did not run to its end.
#[derive(Debug)]
pub enum Failure {
    /// The library's, with its kind and position.
    Error(Error),
    /// The shell's own, or one that is ready to print.
    Message(String),
    /// Ctrl-C or SIGTERM.
    Interrupted,
    /// The reader of the output has closed it, as `head` does. That is no error.
    ClosedPipe,
}

impl Failure {
    pub fn about(subject: impl Display, error: impl Display) -> Self {
        Self::Message(format!("{subject}: {error}"))
    }

    /// Adds where in which script it happened. `fallback` is for an error that came while rows were
    /// read.
    pub fn in_script(self, name: Option<&str>, script: &str, fallback: (usize, usize)) -> Self {
        let Self::Error(error) = &self else {
            return self;
        };
        let (line, column) = error.position().unwrap_or(fallback);
        let hint = if error.kind() == ErrorKind::Resources {
            "\nRaise --memory-limit, or lower the parallelism with SET odps.job.workers.limit"
        } else {
            ""
        };
        let file = name.map_or(String::new(), |name| format!("{name}, "));
        let mut message = format!("{file}line {line}, column {column}: {error}{hint}");
        // The line is shown only on a terminal, and never if it might hold a secret.
        if let Some(text) = script.lines().nth(line - 1)
            && console::user_attended_stderr()
            && text.len() < MAX_SHOWN_LINE_BYTES
            && !terminal::may_hold_secret(text)
        {
            message += &with_caret(text, column);
        }
        Self::Message(message)
    }

    /// Prints it, and returns the status that the process should exit with.
    pub fn report(self) -> ExitCode {
        let message = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Interrupted => {
                terminal::say("Cancelled");
                return ExitCode::from(EXIT_INTERRUPTED);
            }
            Self::Error(error) => error.to_string(),
            Self::Message(message) => message,
        };
        terminal::say_labelled(style("Error:").red().bold(), &message);
        ExitCode::FAILURE
    }
}

/// A line of a script, and below it a caret at the column, which counts from 1.
fn with_caret(line: &str, column: usize) -> String {
    let line = line.replace('\t', " ");
    let before: String = line.chars().take(column - 1).collect();
    let indent = " ".repeat(measure_text_width(&before));
    format!("\n  {line}\n  {indent}^")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::Error(error.into())
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::about("a value can't be printed", error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::Message(error.to_string())
        }
    }
}
