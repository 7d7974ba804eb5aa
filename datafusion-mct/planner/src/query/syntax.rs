//! Parses a query with DataFusion's parser, carrying past it the Hive syntax that it lacks.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::config::CatalogOptions;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    CteAsMaterialized, Ident, ObjectName, Query, Select, TableFactor, TableVersion, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use mct_common::error::{Error, Result, bail, error};
use mct_common::name::SchemaName;

use super::clauses;

/// Parentheses, subqueries and CASE inside one another.
const MAX_NESTING: usize = 100;
/// Operators, joins and set operations in one chain, which make a tree as deep as the chain is long.
const LONGEST_CHAIN: usize = 5000;

/// A statement's tokens, less what DataFusion can't parse, which is kept beside them by position.
#[derive(Debug, Clone, Default)]
pub struct Tokens {
    pub tokens: Vec<TokenWithSpan>,
    /// By the CTE's closing parenthesis.
    materialized: HashMap<Location, CteAsMaterialized>,
    /// By the end of the table's name.
    versions: HashMap<Location, TableVersion>,
}

fn dialect(state: &SessionState) -> Box<dyn Dialect> {
    dialect_from_str(state.config_options().sql_parser.dialect)
        .unwrap_or_else(|| Box::new(GenericDialect))
}

fn position(token: &TokenWithSpan) -> (usize, usize) {
    (
        token.span.start.line as usize,
        token.span.start.column as usize,
    )
}

pub fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

pub fn tokenize(text: &str, state: &SessionState) -> Result<Tokens> {
    let dialect = dialect(state);
    let mut all = Tokenizer::new(&*dialect, text)
        .tokenize_with_location()
        .map_err(|cause| {
            Error::from(datafusion::sql::sqlparser::parser::ParserError::from(cause))
        })?;
    all.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&all)?;
    super::casts::respell_maps(&mut all);
    let (mut found, mut at) = (Tokens::default(), 0);
    // For each open parenthesis, the hint that came before it.
    let (mut open, mut hint) = (Vec::new(), None);
    while let Some(token) = all.get(at) {
        let word = |offset: usize| keyword(all.get(at + offset));
        let opens = |offset: usize| {
            all.get(at + offset)
                .is_some_and(|token| token.token == Token::LParen)
        };
        let follows_as = keyword(found.tokens.last()) == Keyword::AS;
        at += match (word(0), word(1), word(2)) {
            (Keyword::MATERIALIZED, ..) if follows_as && opens(1) => {
                hint = Some(CteAsMaterialized::Materialized);
                1
            }
            (Keyword::NOT, Keyword::MATERIALIZED, _) if follows_as && opens(2) => {
                hint = Some(CteAsMaterialized::NotMaterialized);
                2
            }
            (kind @ (Keyword::VERSION | Keyword::TIMESTAMP), Keyword::AS, Keyword::OF) => {
                let mut parser =
                    Parser::new(&*dialect).with_tokens_with_locations(all[at + 3..].to_vec());
                let (value, length) = (parser.parse_expr()?, parser.index());
                let version = if kind == Keyword::VERSION {
                    TableVersion::VersionAsOf(value)
                } else {
                    TableVersion::TimestampAsOf(value)
                };
                found
                    .tokens
                    .pop_if(|last| keyword(Some(last)) == Keyword::FOR);
                found.versions.insert(
                    found
                        .tokens
                        .last()
                        .map_or(token.span.start, |name| name.span.end),
                    version,
                );
                3 + length
            }
            _ => {
                let mut token = token.clone();
                match &mut token.token {
                    Token::LParen => open.push(hint.take()),
                    Token::RParen => found
                        .materialized
                        .extend(open.pop().flatten().map(|hint| (token.span.start, hint))),
                    Token::Word(word) if word.quote_style == Some('`') => {
                        word.value = word.value.to_lowercase()
                    }
                    _ => {}
                }
                found.tokens.push(token);
                1
            }
        };
    }
    Ok(found)
}

/// Refuses what would overflow the stack, before any tree is built of it.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword as K;
    // For each open level: the links in its chain of relations, and in its current expression.
    let mut levels = vec![(0, 0)];
    for (at, token) in tokens.iter().enumerate() {
        let last = levels.len() - 1;
        match (&token.token, keyword(Some(token))) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, K::CASE) => {
                levels[last].1 += usize::from(token.token == Token::LBracket);
                levels.push((0, 0));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, K::END) => {
                levels.truncate(last.max(1))
            }
            (_, K::UNION | K::INTERSECT | K::EXCEPT | K::JOIN) => {
                levels[last] = (levels[last].0 + 5, 0)
            }
            (Token::Comma, _)
            | (_, K::WHEN | K::THEN | K::ELSE | K::SELECT | K::WHERE | K::HAVING) => {
                levels[last].1 = 0
            }
            (
                _,
                K::AND
                | K::OR
                | K::NOT
                | K::IS
                | K::IN
                | K::LIKE
                | K::ILIKE
                | K::BETWEEN
                | K::AT
                | K::XOR
                | K::DIV,
            ) => levels[last].1 += 1,
            (
                Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period,
                _,
            ) => {}
            _ => levels[last].1 += 1,
        }
        let too_long = at % 16 == 0
            && levels
                .iter()
                .map(|(relations, links)| relations + links)
                .sum::<usize>()
                > LONGEST_CHAIN;
        if levels.len() > MAX_NESTING {
            return Err(error!(
                Invalid,
                "the statement is nested more than {MAX_NESTING} levels deep"
            )
            .at(position(token)));
        } else if too_long {
            let limits = format!(
                "{LONGEST_CHAIN} operators, or {} joins or set operations",
                LONGEST_CHAIN / 5
            );
            return Err(error!(
                Invalid,
                "the statement chains more than {limits}. A long OR can be written with IN"
            )
            .at(position(token)));
        }
    }
    Ok(())
}

impl Tokens {
    /// The same statement with other tokens, taken from this one's.
    pub fn with(&self, tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            tokens,
            materialized: self.materialized.clone(),
            versions: self.versions.clone(),
        }
    }

    pub fn keyword(&self, at: usize) -> Keyword {
        keyword(self.tokens.get(at))
    }

    pub fn travels_in_time(&self) -> bool {
        !self.versions.is_empty()
    }

    pub fn parse(&self, state: &SessionState) -> Result<Statement> {
        let dialect = dialect(state);
        let mut parser = DFParserBuilder::new(self.tokens.clone())
            .with_dialect(&*dialect)
            .with_recursion_limit(4 * MAX_NESTING)
            .build()?;
        let statement = parser.parse_statement()?;
        let next = parser.parser.peek_token();
        if next.token != Token::EOF {
            return Err(error!(
                Invalid,
                "expected the end of the statement, found {}", next.token
            )
            .at(position(&next)));
        }
        Ok(statement)
    }

    /// Puts back into the tree what was kept from the parser, and refuses what the planner would drop.
    pub(super) fn restore(&self, tree: &mut impl VisitMut, current: &CatalogOptions) -> Result<()> {
        let mut restorer = Restorer {
            tokens: self,
            current,
            versions_left: self.versions.keys().copied().collect(),
        };
        tree.visit(&mut restorer)
            .break_value()
            .map_or(Ok(()), Err)?;
        let in_tree = |end: &Location| self.tokens.iter().any(|token| token.span.end == *end);
        if restorer.versions_left.iter().any(in_tree) {
            bail!(
                Invalid,
                "VERSION AS OF and TIMESTAMP AS OF go directly after a table's name, before its alias"
            );
        }
        Ok(())
    }
}

fn proceed(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

struct Restorer<'a> {
    tokens: &'a Tokens,
    current: &'a CatalogOptions,
    versions_left: Vec<Location>,
}

impl VisitorMut for Restorer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            cte.materialized = cte.materialized.or(self
                .tokens
                .materialized
                .get(&cte.closing_paren_token.0.span.start)
                .copied());
        }
        proceed(clauses::check_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        proceed(clauses::rewrite_select(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        proceed(clauses::check_relation(factor))?;
        let TableFactor::Table {
            name,
            version,
            args,
            ..
        } = factor
        else {
            return ControlFlow::Continue(());
        };
        let Some(parts) = name
            .0
            .iter()
            .map(|part| part.as_ident().cloned())
            .collect::<Option<Vec<Ident>>>()
        else {
            return ControlFlow::Break(error!(Invalid, "{name} is not a table's name"));
        };
        if let Some(end) = parts
            .last()
            .map(|last| last.span.end)
            .filter(|_| args.is_none())
        {
            *version = version
                .take()
                .or_else(|| self.tokens.versions.get(&end).cloned());
            self.versions_left.retain(|left| *left != end);
        }
        // Hive prints `db.table` within one pair of backticks.
        let split = |part: Ident| match part.quote_style {
            Some('`') => part
                .value
                .split('.')
                .map(|piece| Ident {
                    value: piece.into(),
                    ..part.clone()
                })
                .collect(),
            _ => vec![part],
        };
        let mut parts: Vec<Ident> = parts.into_iter().flat_map(split).collect();
        if let [.., schema, _] = &mut parts[..]
            && schema.value.eq_ignore_ascii_case("default")
        {
            schema.value = SchemaName::resolve(None, "default", self.current).schema;
        }
        *name = ObjectName::from(parts);
        ControlFlow::Continue(())
    }
}
