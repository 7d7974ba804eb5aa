//! Splits a script into statements, and fills in its variables.

use std::collections::HashMap;
use std::ops::Range;

use mct_common::error::{Error, Result, error};

use super::parse::lexer::{Kind, Lexer, Token, position};

/// One statement of a script, with its place in it.
///
/// ```
/// let script = "SELECT ';';\n-- a comment\nSELECT 2";
/// let statements = datafusion_mct_hive::Statement::split(script);
/// assert_eq!(statements[1].text(), "SELECT 2");
/// assert!(statements[0].is_terminated() && !statements[1].is_terminated());
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement<'a> {
    text: &'a str,
    /// Its line and column in the script.
    start: (usize, usize),
    terminated: bool,
}

/// The tokens from the statement at `at` on, with each part of it read by its own rules for quotes.
fn tokens(text: &str, at: usize) -> impl Iterator<Item = Token<'_>> {
    let mut lexer = Lexer::for_statement(text, at);
    let is_set = lexer.peek().is("SET");
    let mut in_value = false;
    std::iter::from_fn(move || {
        let token = if in_value {
            lexer.next_in_value()
        } else {
            lexer.next_or_comment()
        };
        in_value |= is_set && token.kind == Kind::Symbol('=');
        if token.is("AS") && lexer.starts_query() {
            lexer.escapes = false;
        }
        (token.kind != Kind::End).then_some(token)
    })
}

/// Where one statement lies in a script.
struct Extent {
    /// From its first token to its last. `None` if it has only comments.
    span: Option<Range<usize>>,
    /// The offset after its semicolon, if it has one.
    next: Option<usize>,
}

impl Extent {
    fn starting_at(script: &str, at: usize) -> Self {
        let mut extent = Self {
            span: None,
            next: None,
        };
        for token in tokens(script, at) {
            match token.kind {
                Kind::Comment => {}
                Kind::Symbol(';') => {
                    extent.next = Some(token.span.end);
                    break;
                }
                _ => extent.span.get_or_insert(token.span.clone()).end = token.span.end,
            }
        }
        extent
    }
}

impl<'a> Statement<'a> {
    /// The statements of a script. Nothing is parsed yet, so those before a faulty one can still
    /// run.
    pub fn split(script: &'a str) -> Vec<Self> {
        let mut statements = Vec::new();
        // The offset and the position of the last statement, so that lines are counted only once.
        let mut counted = 0;
        let mut start = (1, 1);
        let mut next = Some(0);
        while let Some(at) = next {
            let extent = Extent::starting_at(script, at);
            next = extent.next;
            if let Some(span) = extent.span {
                start = offset_by(start, position(&script[counted..], span.start - counted));
                counted = span.start;
                statements.push(Self {
                    text: &script[span],
                    start,
                    terminated: next.is_some(),
                });
            }
        }
        statements
    }

    /// The text, without its semicolon or the comments around it.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The line and column in the script, both from 1, at which it starts.
    pub fn position(&self) -> (usize, usize) {
        self.start
    }

    /// Whether a semicolon ends it. A prompt can wait for more lines until one does.
    pub fn is_terminated(&self) -> bool {
        self.terminated
    }

    /// Turns a position in the statement into one in the script. An error with none gets the
    /// statement's.
    #[doc(hidden)]
    pub fn locate(&self, error: Error) -> Error {
        // DataFusion gives line 0 for a position that it doesn't know.
        let known = error.position().filter(|(line, _)| *line > 0);
        error.at(offset_by(self.start, known.unwrap_or((1, 1))))
    }

    /// The text with each `${hivevar:name}`, or `${name}` that is defined, replaced outside
    /// comments.
    #[doc(hidden)]
    pub fn substituted(&self, variables: &HashMap<String, String>) -> Result<String> {
        if !self.text.contains("${") {
            return Ok(self.text.into());
        }
        let comments: Vec<_> = tokens(self.text, 0)
            .filter(|token| token.kind == Kind::Comment)
            .collect();
        let mut text = String::new();
        let mut copied = 0;
        for (open, _) in self.text.match_indices("${") {
            if open < copied || comments.iter().any(|comment| comment.span.contains(&open)) {
                continue;
            }
            let Some((inside, after)) = self.text[open + "${".len()..].split_once('}') else {
                continue;
            };
            let name = inside
                .strip_prefix("hivevar:")
                .or(inside.strip_prefix("hiveconf:"));
            match (variables.get(name.unwrap_or(inside)), name) {
                (Some(value), _) => {
                    text += &self.text[copied..open];
                    text += value;
                    copied = self.text.len() - after.len();
                }
                (None, Some(name)) => {
                    let advice =
                        format!("Give it with --hivevar {name}=VALUE or SET hivevar:{name}=VALUE");
                    return Err(error!(Invalid, "the variable {name} is not set")
                        .advise(advice)
                        .at(position(self.text, open)));
                }
                (None, None) => {}
            }
        }
        Ok(text + &self.text[copied..])
    }
}

/// Turns a position in a piece of text into one in the whole, given where the piece starts.
fn offset_by(start: (usize, usize), (line, column): (usize, usize)) -> (usize, usize) {
    if line == 1 {
        (start.0, start.1 + column.saturating_sub(1))
    } else {
        (start.0 + line - 1, column)
    }
}
