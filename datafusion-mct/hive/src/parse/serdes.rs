//! How CREATE TABLE names a format: by a keyword, or by the Java classes of Hive and MaxCompute.
//!
//! The parser doesn't know which formats there are. It gives the names as they were written.

use mct_common::error::Result;

use super::Parser;
use super::lexer::{Kind, position};

/// What the clauses of CREATE TABLE say of the format.
#[derive(Debug, Default)]
pub struct FormatClauses {
    /// The class after ROW FORMAT SERDE or STORED BY.
    pub serde: Option<FormatName>,
    /// What follows STORED AS.
    pub storage: Option<Storage>,
    /// Whether there is a ROW FORMAT DELIMITED. Its parts are among the SerDe's properties.
    pub is_delimited: bool,
}

impl FormatClauses {
    /// Whether the statement says nothing of a format.
    pub fn is_empty(&self) -> bool {
        self.serde.is_none() && self.storage.is_none() && !self.is_delimited
    }
}

/// What follows STORED AS.
#[derive(Debug)]
pub enum Storage {
    /// Such as `PARQUET`.
    Keyword(FormatName),
    /// The class after INPUTFORMAT.
    InputFormat(FormatName),
}

/// A keyword or a class, without any quotes.
#[derive(Debug)]
pub struct FormatName {
    pub text: String,
    /// Its line and column in the statement, for the error if it is unknown.
    pub position: (usize, usize),
}

impl Parser<'_> {
    /// Parses what follows STORED AS.
    pub(super) fn storage(&mut self) -> Result<Storage> {
        if !self.take("INPUTFORMAT") {
            return Ok(Storage::Keyword(self.format_name()?));
        }
        let input_format = self.format_name()?;
        // The input format decides how files are written too.
        self.expect("OUTPUTFORMAT")?;
        self.string()?;
        Ok(Storage::InputFormat(input_format))
    }

    pub(super) fn format_name(&mut self) -> Result<FormatName> {
        let token = self.lexer.peek();
        let text = match token.kind {
            Kind::Word => token.raw.into(),
            Kind::Backticked | Kind::Text => token.unquoted(),
            _ => return self.expected("a format"),
        };
        let position = position(self.lexer.text, token.span.start);
        self.lexer.next();
        Ok(FormatName { text, position })
    }
}
