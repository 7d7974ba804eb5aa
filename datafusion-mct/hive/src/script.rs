//! Splits a script into statements, and fills in its variables.

use std::collections::HashMap;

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
    start: (usize, usize),
    terminated: bool,
}

/// A lexer for the statement at `at`, which reads each part of it with the right escapes.
fn tokens(text: &str, at: usize) -> impl Iterator<Item = Token<'_>> {
    let mut lexer = Lexer {
        text,
        at,
        escapes: false,
    };
    lexer.escapes = lexer.starts_ddl();
    let is_set = lexer.peek().is("SET");
    let mut in_value = false;
    std::iter::from_fn(move || {
        let token = if in_value {
            lexer.next_in_value()
        } else {
            lexer.next_or_comment()
        };
        in_value |= is_set && token.kind == Kind::Symbol('=');
        lexer.escapes &= !(token.is("AS") && lexer.starts_query());
        (token.kind != Kind::End).then_some(token)
    })
}

impl<'a> Statement<'a> {
    /// The statements of a script. Nothing is parsed yet, so those before a faulty one can still run.
    pub fn split(script: &'a str) -> Vec<Self> {
        let (mut statements, mut at) = (Vec::new(), 0);
        // Where the last statement began, so that positions are counted only once.
        let (mut counted, mut start) = (0, (1, 1));
        while at < script.len() {
            let (mut span, mut terminated, from) = (
                None::<std::ops::Range<usize>>,
                false,
                std::mem::replace(&mut at, script.len()),
            );
            for token in tokens(script, from).filter(|token| token.kind != Kind::Comment) {
                if token.kind == Kind::Symbol(';') {
                    (at, terminated) = (token.span.end, true);
                    break;
                }
                span = Some(span.map_or(token.span.start, |span| span.start)..token.span.end);
            }
            if let Some(span) = span {
                (start, counted) = (
                    offset_by(start, position(&script[counted..], span.start - counted)),
                    span.start,
                );
                statements.push(Self {
                    text: &script[span],
                    start,
                    terminated,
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

    /// Turns a position in the statement into one in the script. An error with none gets the statement's.
    #[doc(hidden)]
    pub fn locate(&self, error: Error) -> Error {
        let position = offset_by(
            self.start,
            error
                .position()
                .filter(|(line, _)| *line > 0)
                .unwrap_or((1, 1)),
        );
        error.at(position)
    }

    /// The text with each `${hivevar:name}`, or `${name}` that is defined, replaced outside comments.
    #[doc(hidden)]
    pub fn substituted(&self, variables: &HashMap<String, String>) -> Result<String> {
        let (mut text, mut copied) = (String::new(), 0);
        let mut comments = self.text.contains("${").then(|| {
            tokens(self.text, 0)
                .filter(|token| token.kind == Kind::Comment)
                .collect::<Vec<_>>()
        });
        for (open, _) in self.text.match_indices("${") {
            let in_comment = comments
                .get_or_insert_default()
                .iter()
                .any(|comment| comment.span.contains(&open));
            let Some((inside, _)) = self.text[open + 2..]
                .split_once('}')
                .filter(|_| open >= copied && !in_comment)
            else {
                continue;
            };
            let name = inside
                .strip_prefix("hivevar:")
                .or(inside.strip_prefix("hiveconf:"));
            match (variables.get(name.unwrap_or(inside)), name) {
                (Some(value), _) => {
                    text += &self.text[copied..open];
                    text += value;
                    copied = open + inside.len() + 3;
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

fn offset_by(start: (usize, usize), (line, column): (usize, usize)) -> (usize, usize) {
    if line == 1 {
        (start.0, start.1 + column.saturating_sub(1))
    } else {
        (start.0 + line - 1, column)
    }
}
