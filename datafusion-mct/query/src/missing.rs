//! Finds the table that a statement names and no catalog has.
//!
//! DataFusion has no error of its own kind for that, so after a failure the catalogs are asked.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{ObjectName, Spanned, TableFactor, Visit, Visitor};
use mct_common::error::Result;
use mct_planner::cte::Marks;
use mct_planner::stack::on_large_stack;

use super::corrections::Corrections;
use super::parsed::{Parsed, Tree};
use super::{Purpose, prepare};

/// A name that stands for no table, view or CTE.
#[derive(Debug)]
pub struct MissingTable {
    /// The name as the statement gives it.
    pub name: TableReference,
    /// Its line and column in the statement.
    pub position: (usize, usize),
}

/// The first such name in a statement.
pub async fn missing_table(state: &SessionState, parsed: &Parsed) -> Result<Option<MissingTable>> {
    for name in on_large_stack(table_names(state, parsed)).await? {
        let start = name.span().start;
        let normalizes = state.config_options().sql_parser.enable_ident_normalization;
        let name = object_name_to_table_reference(name, normalizes)?;
        let exists = match state.schema_for_ref(name.clone()) {
            Ok(schema) => schema.table(name.table()).await?.is_some(),
            Err(_) => false,
        };
        if !exists {
            let position = (start.line as usize, start.column as usize);
            return Ok(Some(MissingTable { name, position }));
        }
    }
    Ok(None)
}

async fn table_names(state: &SessionState, parsed: &Parsed) -> Result<Vec<ObjectName>> {
    let mut statement = parsed.statement().clone();
    if let Statement::CopyTo(CopyToStatement {
        source: CopyToSource::Relation(name),
        ..
    }) = &statement
    {
        return Ok(vec![name.clone()]);
    }
    let mut corrections = Corrections::default();
    let mut finder = TableNames {
        ctes: prepare(&mut statement, state, Purpose::Statement, &mut corrections).await?,
        is_in_function: false,
        names: Vec::new(),
    };
    if let Some(tree) = Tree::of(&mut statement) {
        _ = tree.visit(&mut finder);
    }
    Ok(finder.names)
}

struct TableNames {
    ctes: Marks,
    /// Whether the next name is that of a table function.
    is_in_function: bool,
    names: Vec<ObjectName>,
}

impl Visitor for TableNames {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.is_in_function = matches!(factor, TableFactor::Table { args: Some(_), .. });
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        let is_function = std::mem::take(&mut self.is_in_function);
        let last = name.0.last().and_then(|part| part.as_ident());
        let is_cte = last.is_some_and(|last| self.ctes.contains_key(&last.value));
        if !is_function && !is_cte {
            self.names.push(name.clone());
        }
        ControlFlow::Continue(())
    }
}
