//! Parses a statement with DataFusion's parser, and puts back what was kept from that.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::config::CatalogOptions;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    self, CteAsMaterialized, Ident, ObjectName, Query, Select, TableFactor, TableVersion, Visit,
    VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use mct_common::error::{Error, Result, bail, error};
use mct_common::name::SchemaName;
use mct_planner::stack::with_large_stack;

use super::clauses;
use super::limits::MAX_PARSER_RECURSION;
use super::tokens::{Tokens, dialect, position};

/// The tree of a statement with no more tokens than this can be dropped on any stack.
const FEW_TOKENS: usize = 500;

/// One of DataFusion's statements, parsed and checked.
pub struct Parsed {
    statement: Statement,
    token_count: usize,
    travels_in_time: bool,
}

impl Parsed {
    /// The syntax tree. It may be too deep to clone or walk on an ordinary stack.
    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// Whether it has a `VERSION AS OF` or a `TIMESTAMP AS OF`.
    pub fn travels_in_time(&self) -> bool {
        self.travels_in_time
    }
}

impl Drop for Parsed {
    fn drop(&mut self) {
        if self.token_count > FEW_TOKENS {
            let shallow = Statement::Statement(Box::new(ast::Statement::UnlockTables));
            with_large_stack(|| self.statement = shallow);
        }
    }
}

impl Tokens {
    /// Parses the statement, and refuses the clauses that DataFusion's planner would drop.
    pub fn parse(self, state: &SessionState) -> Result<Parsed> {
        with_large_stack(|| self.parse_here(state))
    }

    fn parse_here(mut self, state: &SessionState) -> Result<Parsed> {
        let tokens = self.tokens;
        // These may be the tokens of one INSERT among several.
        let is_here = |end: &Location| tokens.iter().any(|token| token.span.end == *end);
        self.versions.retain(|end, _| is_here(end));
        let mut parsed = Parsed {
            token_count: tokens.len(),
            travels_in_time: !self.versions.is_empty(),
            statement: parse_statement(tokens, state)?,
        };
        if let Some(mut tree) = Tree::of(&mut parsed.statement) {
            let mut restorer = Restorer {
                materialized: self.materialized,
                versions: self.versions,
                current: &state.config_options().catalog,
            };
            if let ControlFlow::Break(error) = VisitMut::visit(&mut tree, &mut restorer) {
                return Err(error);
            }
            if !restorer.versions.is_empty() {
                bail!(
                    Invalid,
                    "VERSION AS OF and TIMESTAMP AS OF go directly after a table's name, before its alias"
                );
            }
        }
        Ok(parsed)
    }
}

fn parse_statement(tokens: Vec<TokenWithSpan>, state: &SessionState) -> Result<Statement> {
    let dialect = dialect(state);
    let mut parser = DFParserBuilder::new(tokens)
        .with_dialect(&*dialect)
        .with_recursion_limit(MAX_PARSER_RECURSION)
        .build()?;
    let statement = parser.parse_statement()?;
    let next = parser.parser.peek_token();
    if next.token != Token::EOF {
        let error = error!(
            Invalid,
            "expected the end of the statement, found {}", next.token
        );
        return Err(error.at(position(&next)));
    }
    Ok(statement)
}

/// The part of one of DataFusion's statements that `sqlparser`'s visitors can walk.
pub(super) enum Tree<'a> {
    Statement(&'a mut ast::Statement),
    /// The source of a COPY.
    Query(&'a mut Query),
}

impl<'a> Tree<'a> {
    pub fn of(statement: &'a mut Statement) -> Option<Self> {
        match statement {
            Statement::Explain(explain) => Self::of(&mut explain.statement),
            Statement::Statement(inner) => Some(Self::Statement(inner)),
            Statement::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => Some(Self::Query(query)),
                CopyToSource::Relation(_) => None,
            },
            _ => None,
        }
    }
}

impl Visit for Tree<'_> {
    fn visit<V: Visitor>(&self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self {
            Self::Statement(statement) => Visit::visit(&**statement, visitor),
            Self::Query(query) => Visit::visit(&**query, visitor),
        }
    }
}

impl VisitMut for Tree<'_> {
    fn visit<V: VisitorMut>(&mut self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self {
            Self::Statement(statement) => VisitMut::visit(&mut **statement, visitor),
            Self::Query(query) => VisitMut::visit(&mut **query, visitor),
        }
    }
}

/// Puts hints and versions back into the tree, and checks its clauses.
struct Restorer<'a> {
    materialized: HashMap<Location, CteAsMaterialized>,
    /// Those that haven't found their table yet.
    versions: HashMap<Location, TableVersion>,
    current: &'a CatalogOptions,
}

impl Restorer<'_> {
    fn restore_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        clauses::check_relation(factor)?;
        let TableFactor::Table {
            name,
            version,
            args,
            ..
        } = factor
        else {
            return Ok(());
        };
        let mut parts = Vec::new();
        for part in &name.0 {
            let Some(part) = part.as_ident() else {
                bail!(Invalid, "{name} is not a table's name");
            };
            parts.extend(split_backticked(part));
        }
        if args.is_none()
            && let Some(last) = parts.last()
            && let Some(set_aside) = self.versions.remove(&last.span.end)
        {
            version.get_or_insert(set_aside);
        }
        if let [.., schema, _] = &mut parts[..]
            && schema.value.eq_ignore_ascii_case("default")
        {
            schema.value = SchemaName::resolve(None, "default", self.current).schema;
        }
        *name = ObjectName::from(parts);
        Ok(())
    }
}

/// Hive prints `db.table` within one pair of backticks.
fn split_backticked(name: &Ident) -> Vec<Ident> {
    if name.quote_style != Some('`') {
        return vec![name.clone()];
    }
    let with_value = |piece: &str| Ident {
        value: piece.into(),
        ..name.clone()
    };
    name.value.split('.').map(with_value).collect()
}

fn stop_on_error(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Restorer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let set_aside = self.materialized.get(&cte.closing_paren_token.0.span.start);
            cte.materialized = cte.materialized.or(set_aside.copied());
        }
        stop_on_error(clauses::check_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        stop_on_error(clauses::rewrite_select(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        stop_on_error(self.restore_table(factor))
    }
}
