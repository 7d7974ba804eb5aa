//! Why the shell stops, and how it says so.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use console::style;
use datafusion_mct::{Error, ErrorKind};

use crate::terminal;

#[derive(Debug)]
pub enum Failure {
    Error(Error),
    Message(String),
    Interrupted,
    /// Whoever was reading the output has had enough.
    ClosedPipe,
}

impl Failure {
    pub fn about(subject: impl Display, error: impl Display) -> Self {
        Self::Message(format!("{subject}: {error}"))
    }

    /// Adds where in which script it happened. `fallback` is for an error that came while rows were read.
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
        let mut message = format!(
            "{}line {line}, column {column}: {error}{hint}",
            name.map_or(String::new(), |name| format!("{name}, "))
        );
        // The line is shown only to someone who is looking, and never if it might hold a secret.
        if let Some(text) = script.lines().nth(line - 1).filter(|text| {
            console::user_attended_stderr() && text.len() < 200 && !terminal::may_hold_secret(text)
        }) {
            let before: String = text.chars().take(column - 1).collect();
            message += &format!(
                "\n  {}\n  {}^",
                text.replace('\t', " "),
                " ".repeat(console::measure_text_width(&before.replace('\t', " ")))
            );
        }
        Self::Message(message)
    }

    pub fn report(self) -> ExitCode {
        let message = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Interrupted => {
                terminal::say("Cancelled");
                return ExitCode::from(130);
            }
            Self::Error(error) => error.to_string(),
            Self::Message(message) => message,
        };
        terminal::say_labelled(style("Error:").red().bold(), &message);
        ExitCode::FAILURE
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<datafusion::error::DataFusionError> for Failure {
    fn from(error: datafusion::error::DataFusionError) -> Self {
        Self::Error(error.into())
    }
}

impl From<datafusion::arrow::error::ArrowError> for Failure {
    fn from(error: datafusion::arrow::error::ArrowError) -> Self {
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
