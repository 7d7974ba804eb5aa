//! Splits a statement into its INSERTs.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_hive::command::InsertHead;
use mct_hive::parse::Parser;
use mct_hive::parse::lexer::position;
use mct_planner::query::Tokens;

use super::Runner;

/// Each INSERT of a statement, with a query that takes in the WITH and FROM before it.
pub(super) struct Inserts {
    pub parts: Vec<(InsertHead, Tokens)>,
    pub explains: bool,
}

fn offset_of(text: &str, place: Location) -> usize {
    let line_start: usize = text
        .split_inclusive('\n')
        .take(place.line as usize - 1)
        .map(str::len)
        .sum();
    line_start
        + text[line_start..]
            .chars()
            .take(place.column as usize - 1)
            .map(char::len_utf8)
            .sum::<usize>()
}

impl Runner {
    /// `None` if the statement is no INSERT.
    pub(super) fn inserts(&self, text: &str, all: &Tokens) -> Result<Option<Inserts>> {
        let mut depth = 0;
        let is_insert = |&at: &usize| {
            depth += i32::from(all.tokens[at].token == Token::LParen)
                - i32::from(all.tokens[at].token == Token::RParen);
            depth == 0
                && all.keyword(at) == Keyword::INSERT
                && matches!(all.keyword(at + 1), Keyword::INTO | Keyword::OVERWRITE)
        };
        let starts = (0..all.tokens.len()).filter(is_insert).collect_vec();
        if starts.is_empty()
            || !matches!(
                all.keyword(0),
                Keyword::INSERT | Keyword::WITH | Keyword::FROM | Keyword::EXPLAIN
            )
        {
            return Ok(None);
        }
        let explains = all.keyword(0) == Keyword::EXPLAIN;
        if explains && (all.keyword(1) == Keyword::ANALYZE || starts.len() > 1) {
            bail!(
                Invalid,
                "EXPLAIN takes one INSERT, and no ANALYZE with it. Explain its query instead"
            );
        }
        let before = &all.tokens[..starts[0]];
        if starts.len() > 1 && !(0..starts[0]).any(|at| all.keyword(at) == Keyword::FROM) {
            bail!(
                Invalid,
                "a semicolon is missing between two INSERT statements"
            );
        }
        let (current, mut parts) = (self.current(), Vec::new());
        for (&start, &end) in starts.iter().chain([&all.tokens.len()]).tuple_windows() {
            let (head, query) = Parser::new(text, &current)
                .insert_head(offset_of(text, all.tokens[start].span.start))?;
            let (line, column) = position(text, query);
            let query = all.tokens[start..end]
                .iter()
                .filter(|token| token.span.start >= Location::new(line as u64, column as u64));
            parts.push((
                head,
                all.with(before.iter().chain(query).cloned().collect()),
            ));
        }
        Ok(Some(Inserts { parts, explains }))
    }
}
