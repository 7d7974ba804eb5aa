//! Parses a statement, once, into the value that says what to run.
//!
//! Two parsers share the work. Hive's statements and the heads of INSERTs are ours, and queries are
//! DataFusion's.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_hive::command::{Command, CreateTable, InsertHead};
use mct_hive::parse::{Parser, offset_of, position};
use mct_query::{Parsed, Tokens, tokenize};

/// A parsed statement.
pub(super) enum Action {
    /// A query, or another of DataFusion's statements.
    Query(Parsed),
    Insert(Inserts),
    Call(Parsed),
    /// With its query, if it is a CREATE TABLE AS.
    CreateTable(Box<CreateTable>, Option<Parsed>),
    /// Any other of Hive's statements.
    Command(Command),
}

/// The INSERTs of one statement.
pub(super) struct Inserts {
    pub parts: Vec<Insert>,
    /// Whether the statement is an EXPLAIN. It then has one part, whose query is the EXPLAIN.
    pub is_explained: bool,
}

pub(super) struct Insert {
    pub head: InsertHead,
    /// Its query, with the WITH and FROM that come before the statement's first INSERT.
    pub query: Parsed,
}

impl Action {
    pub fn parse(text: &str, state: &SessionState) -> Result<Self> {
        Ok(
            match Parser::new(text, &state.config_options().catalog).command()? {
                Command::Other => {
                    let tokens = tokenize(text, state)?;
                    match &insert_starts(&tokens)[..] {
                        [] => Self::Query(tokens.parse(state)?),
                        starts => Self::Insert(Inserts::parse(text, &tokens, starts, state)?),
                    }
                }
                Command::Call => Self::Call(tokenize(text, state)?.parse(state)?),
                Command::CreateTable(create) => {
                    let query = create.query.map(|start| query_from(text, start, state));
                    Self::CreateTable(create, query.transpose()?)
                }
                command => Self::Command(command),
            },
        )
    }

    /// Whether a read-only session takes it. DataFusion's own statements are judged once they are
    /// planned.
    pub fn may_be_read_only(&self) -> bool {
        matches!(
            self,
            Self::Query(_)
                | Self::Command(
                    Command::Use { .. }
                        | Command::Set { .. }
                        | Command::ShowTables { .. }
                        | Command::ShowSchemas { .. }
                        | Command::ShowPartitions(..)
                        | Command::ShowCreate(_)
                        | Command::ShowProperties(_)
                        | Command::Describe { .. }
                )
        )
    }
}

/// Parses the query that starts at an offset. Blanks stand for the text before it, so that its
/// errors have their positions in the whole statement.
fn query_from(text: &str, start: usize, state: &SessionState) -> Result<Parsed> {
    let (line, column) = position(text, start);
    let padded = "\n".repeat(line - 1) + &" ".repeat(column - 1) + &text[start..];
    tokenize(&padded, state)?.parse(state)
}

/// The indexes of the tokens that start an INSERT. Empty if the statement is of another kind.
fn insert_starts(all: &Tokens) -> Vec<usize> {
    let mut starts = Vec::new();
    if !matches!(
        all.keyword(0),
        Keyword::INSERT | Keyword::WITH | Keyword::FROM | Keyword::EXPLAIN
    ) {
        return starts;
    }
    let mut depth = 0;
    for (index, token) in all.tokens.iter().enumerate() {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        if depth == 0
            && all.keyword(index) == Keyword::INSERT
            && matches!(all.keyword(index + 1), Keyword::INTO | Keyword::OVERWRITE)
        {
            starts.push(index);
        }
    }
    starts
}

impl Inserts {
    fn parse(text: &str, all: &Tokens, starts: &[usize], state: &SessionState) -> Result<Self> {
        let is_explained = all.keyword(0) == Keyword::EXPLAIN;
        if is_explained && (all.keyword(1) == Keyword::ANALYZE || starts.len() > 1) {
            bail!(
                Invalid,
                "EXPLAIN takes one INSERT, and no ANALYZE with it. Explain its query instead"
            );
        }
        let has_shared_from = (0..starts[0]).any(|index| all.keyword(index) == Keyword::FROM);
        if starts.len() > 1 && !has_shared_from {
            bail!(
                Invalid,
                "a semicolon is missing between two INSERT statements"
            );
        }

        let shared = &all.tokens[..starts[0]];
        let mut parts = Vec::new();
        for (&start, &end) in starts.iter().chain([&all.tokens.len()]).tuple_windows() {
            let own = &all.tokens[start..end];
            let Location { line, column } = own[0].span.start;
            let parser = Parser::new(text, &state.config_options().catalog);
            let head = parser.insert_head(offset_of(text, line as usize, column as usize))?;

            let (line, column) = position(text, head.query);
            let query_start = Location::new(line as u64, column as u64);
            let query = own.iter().filter(|token| token.span.start >= query_start);
            let tokens = all.with(shared.iter().chain(query).cloned().collect());
            let query = tokens.parse(state)?;
            parts.push(Insert { head, query });
        }
        Ok(Self {
            parts,
            is_explained,
        })
    }
}
