//! Splits a statement into tokens, and sets aside the Hive syntax that DataFusion's parser lacks.

use std::collections::HashMap;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{CteAsMaterialized, TableVersion};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use mct_common::error::Result;
use mct_planner::stack::with_large_stack;

use super::casts::respell_maps;
use super::limits::check_depth;
use super::set_operands::{respell_first_items, respell_set_operands};

/// A statement's tokens, less what DataFusion can't parse, which is kept beside them by position.
#[derive(Debug, Clone, Default)]
pub struct Tokens {
    /// Without whitespace and comments.
    pub tokens: Vec<TokenWithSpan>,
    /// `AS [NOT] MATERIALIZED`, by the CTE's closing parenthesis.
    pub(super) materialized: HashMap<Location, CteAsMaterialized>,
    /// `VERSION AS OF` and `TIMESTAMP AS OF`, by the end of the table's name.
    pub(super) versions: HashMap<Location, TableVersion>,
}

pub(super) fn dialect(state: &SessionState) -> Box<dyn Dialect> {
    dialect_from_str(state.config_options().sql_parser.dialect)
        .unwrap_or_else(|| Box::new(GenericDialect))
}

/// A token's line and column.
pub(super) fn position(token: &TokenWithSpan) -> (usize, usize) {
    let start = token.span.start;
    (start.line as usize, start.column as usize)
}

pub(super) fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Tokenizes a statement in the session's dialect, and refuses one that is too deep to parse.
pub fn tokenize(text: &str, state: &SessionState) -> Result<Tokens> {
    let dialect = dialect(state);
    let mut all = Tokenizer::new(&*dialect, text)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    all.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&all)?;
    respell_maps(&mut all);
    respell_set_operands(&mut all);
    respell_first_items(&mut all);

    let mut found = Tokens::default();
    // The hint that the next parenthesis will take, and that of each open one.
    let mut next_hint = None;
    let mut open_hints = Vec::new();
    let mut rest = &all[..];
    while let Some(token) = rest.first() {
        if keyword(found.tokens.last()) == Keyword::AS
            && let Some((hint, after)) = split_hint(rest)
        {
            next_hint = Some(hint);
            rest = after;
            continue;
        }
        if let Some((version, after)) = split_version(rest, &*dialect)? {
            found
                .tokens
                .pop_if(|last| keyword(Some(last)) == Keyword::FOR);
            let name = found.tokens.last();
            let end_of_name = name.map_or(token.span.start, |name| name.span.end);
            found.versions.insert(end_of_name, version);
            rest = after;
            continue;
        }
        let mut token = token.clone();
        match &mut token.token {
            Token::LParen => open_hints.push(next_hint.take()),
            Token::RParen => {
                if let Some(Some(hint)) = open_hints.pop() {
                    found.materialized.insert(token.span.start, hint);
                }
            }
            // In Hive, backticks don't make case matter.
            Token::Word(word) if word.quote_style == Some('`') => {
                word.value = word.value.to_lowercase();
            }
            _ => {}
        }
        found.tokens.push(token);
        rest = &rest[1..];
    }
    Ok(found)
}

/// `[NOT] MATERIALIZED` before a parenthesis, and the tokens from that parenthesis on.
fn split_hint(tokens: &[TokenWithSpan]) -> Option<(CteAsMaterialized, &[TokenWithSpan])> {
    let (hint, rest) = match (keyword(tokens.first()), keyword(tokens.get(1))) {
        (Keyword::MATERIALIZED, _) => (CteAsMaterialized::Materialized, &tokens[1..]),
        (Keyword::NOT, Keyword::MATERIALIZED) => (CteAsMaterialized::NotMaterialized, &tokens[2..]),
        _ => return None,
    };
    (rest.first()?.token == Token::LParen).then_some((hint, rest))
}

/// `VERSION AS OF value` or `TIMESTAMP AS OF value`, and the tokens after it.
fn split_version<'a>(
    tokens: &'a [TokenWithSpan],
    dialect: &dyn Dialect,
) -> Result<Option<(TableVersion, &'a [TokenWithSpan])>> {
    let [kind, first, second, rest @ ..] = tokens else {
        return Ok(None);
    };
    let version = match [kind, first, second].map(|token| keyword(Some(token))) {
        [Keyword::VERSION, Keyword::AS, Keyword::OF] => TableVersion::VersionAsOf,
        [Keyword::TIMESTAMP, Keyword::AS, Keyword::OF] => TableVersion::TimestampAsOf,
        _ => return Ok(None),
    };
    let mut parser = Parser::new(dialect).with_tokens_with_locations(rest.to_vec());
    let value = with_large_stack(|| parser.parse_expr())?;
    let after = rest.get(parser.index()..).unwrap_or_default();
    Ok(Some((version(value), after)))
}

impl Tokens {
    /// The same statement with other tokens, taken from this one's.
    pub fn with(&self, tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            tokens,
            materialized: self.materialized.clone(),
            versions: with_large_stack(|| self.versions.clone()),
        }
    }

    /// The keyword at an index. `NoKeyword` for any other token, and past the end.
    pub fn keyword(&self, index: usize) -> Keyword {
        keyword(self.tokens.get(index))
    }
}
