//! The one error type of all the crates.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::parser::ParserError;

use crate::secrets::redact;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, a property or a setting is wrong or unsupported. Change it.
    Invalid,
    /// A table, schema, folder or snapshot does not exist.
    NotFound,
    /// A file changed or went since it was listed. Refresh the table and run the statement again.
    Stale,
    /// A file doesn't fit the table. Mend the file or the table's properties.
    BadData,
    /// Another writer got there first and nothing was changed. Run the statement again.
    Conflict,
    /// A store, disk or worker failed or refused. Check it and the credentials, then try again.
    Storage,
    /// The memory limit is too low for the statement.
    Resources,
    /// A fault in this library or one below it.
    Internal,
}

/// An error whose message stands alone, with its cause kept as [`source`](StdError::source).
///
/// Errors met while a `DataFrame` runs arrive inside a [`DataFusionError`];
/// `Error::from` gets them back out. It prints no credential; see [`redact`].
#[derive(Clone)]
pub struct Error(Box<Details>);

/// Boxed, so that a `Result` stays small.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    position: Option<(usize, usize)>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// Builds an [`Error`] of the named kind from a format string.
#[macro_export]
#[doc(hidden)]
macro_rules! __error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the named kind.
#[macro_export]
#[doc(hidden)]
macro_rules! __bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::error!($kind, $($message)+).into())
    };
}

pub use __bail as bail;
pub use __error as error;

impl Error {
    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line and column in the script, both from 1, where a statement was at fault.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.0.position
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details {
            kind,
            message,
            position: None,
            source: None,
        }))
    }

    /// An error that reads as its cause does.
    #[doc(hidden)]
    pub fn wrap(kind: ErrorKind, cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::new(kind, cause.to_string()).caused_by(cause)
    }

    /// Keeps `cause` as the source, and leaves the message as it is.
    #[doc(hidden)]
    pub fn caused_by(mut self, cause: impl StdError + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(cause));
        self
    }

    /// Says first what the error is about.
    #[doc(hidden)]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Says last what to do about it.
    #[doc(hidden)]
    pub fn advise(mut self, advice: impl fmt::Display) -> Self {
        self.0.message = format!("{}. {advice}", self.0.message.trim_end_matches('.'));
        self
    }

    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Drops a position that is in other text than the script's.
    #[doc(hidden)]
    pub fn without_position(mut self) -> Self {
        self.0.position = None;
        self
    }

    /// Sets the line and column in the script.
    #[doc(hidden)]
    pub fn at(mut self, position: (usize, usize)) -> Self {
        self.0.position = Some(position);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&self.0.message))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self
            .0
            .source
            .as_ref()
            .map(|source| redact(&source.to_string()).into_owned());
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.to_string())
            .field("position", &self.0.position)
            .field("source", &source)
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        // An error of ours that has passed through DataFusion comes back out as it was.
        let mut chain = std::iter::successors(Some(&error as &dyn StdError), |&e| e.source());
        if let Some(ours) = chain.find_map(|e| e.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let root = error.find_root();
        let (kind, message) = match root {
            DataFusionError::SQL(cause, _) => return Self::from((**cause).clone()),
            DataFusionError::ResourcesExhausted(_) => (ErrorKind::Resources, root.message().into()),
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => {
                (ErrorKind::Storage, root.message().into())
            }
            DataFusionError::Internal(message) => (ErrorKind::Internal, message.clone()),
            DataFusionError::NotImplemented(what) => {
                (ErrorKind::Invalid, format!("not supported: {what}"))
            }
            _ => (ErrorKind::Invalid, root.message().into()),
        };
        let mut converted = Self::new(kind, message);
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        converted.0.position =
            span.map(|span| (span.start.line as usize, span.start.column as usize));
        converted.caused_by(error)
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let text = match &error {
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => text,
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply",
        };
        let converted = match split_position(text) {
            Some((message, position)) => error!(Invalid, "{message}").at(position),
            None => error!(Invalid, "{text}"),
        };
        converted.caused_by(error)
    }
}

/// Splits the line and column off the end of a parser's message, the only place that has them.
fn split_position(text: &str) -> Option<(&str, (usize, usize))> {
    let (message, place) = text.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((message, (line.parse().ok()?, column.parse().ok()?)))
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error
            .downcast::<Self>()
            .unwrap_or_else(|error| Self::wrap(ErrorKind::Storage, error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::wrap(ErrorKind::Internal, error)
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::wrap(ErrorKind::BadData, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::wrap(ErrorKind::BadData, error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::wrap(ErrorKind::Internal, error)
    }
}

/// A value as an error message shows it: quoted, escaped and cut short.
pub fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 100;
    let value = value.as_ref();
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    let mut text = String::from("'");
    for c in shown.chars() {
        if c.is_control() {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    if value.len() > SHOWN_BYTES {
        text.push('…');
    }
    text.push('\'');
    text
}

/// The candidate that `word` most likely misspells.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(word, candidate))
}
