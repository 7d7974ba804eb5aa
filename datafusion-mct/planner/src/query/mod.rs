//! From the text of a query to its plans: what we add to DataFusion's own parsing and planning.

mod casts;
mod clauses;
mod constant;
mod numbers;
mod planner;
mod select_list;
mod source;
mod syntax;
mod timestamps;
mod tuning;
mod values;

use std::collections::HashSet;
use std::ops::ControlFlow;

pub use constant::{constant, constant_at, convert};
use datafusion::common::{DataFusionError, SchemaError, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, VisitMut, visit_expressions_mut};
use mct_common::error::{Error, Result};
pub use planner::Planner;
pub use select_list::KeepingFieldPaths;
pub use source::{column_name, prepare_source};
pub use syntax::{Tokens, tokenize};
pub use timestamps::widen_literal;

use crate::cte::{self, Decision};

/// A logical plan, and the session that goes with it.
pub struct Planned {
    pub state: SessionState,
    pub plan: LogicalPlan,
    pub decisions: Vec<Decision>,
}

/// Plans a statement of DataFusion's. `adjust` may change its outermost query first.
///
/// `suffix` is empty except for a view, whose CTEs it keeps apart from those of its reader.
pub async fn plan(
    mut state: SessionState,
    tokens: &Tokens,
    suffix: &str,
    adjust: &(dyn Fn(&mut Query) + Sync),
) -> Result<Planned> {
    let mut mends = Mends::default();
    loop {
        let mut statement = tokens.parse(&state)?;
        let marks = match innermost(&mut statement) {
            Statement::Statement(inner) => {
                if let datafusion::sql::sqlparser::ast::Statement::Query(query) = &mut **inner {
                    adjust(query);
                }
                prepare(&state, tokens, inner, &mends, suffix).await?
            }
            Statement::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => {
                    prepare(&state, tokens, query, &mends, suffix).await?
                }
                CopyToSource::Relation(_) => Default::default(),
            },
            _ => Default::default(),
        };
        match state.statement_to_plan(statement).await {
            Ok(mut plan) => {
                tuning::tune_joins(&mut state, &plan)?;
                if let Some(kept) = state.config().get_extension::<cte::Kept>() {
                    plan = kept.apply(plan, &state).await?;
                }
                let (plan, decisions) = cte::share(plan, &marks, &state)?;
                return Ok(Planned {
                    state,
                    plan,
                    decisions,
                });
            }
            Err(error) if mends.learn_from(&error) => {}
            Err(error) => return Err(Error::from(error)),
        }
    }
}

/// What only planning can show to be needed. Each is learned from an error, and then the statement is planned again.
#[derive(Default)]
struct Mends {
    /// Double quotes keep their case, as other tables need, unless only the lower-case column exists.
    lowered: Vec<String>,
    clashes: select_list::Clashes,
}

impl Mends {
    /// Returns whether the error showed anything new.
    fn learn_from(&mut self, error: &DataFusionError) -> bool {
        match missing_in_this_case(error).filter(|name| !self.lowered.contains(name)) {
            Some(name) => {
                self.lowered.push(name);
                true
            }
            None => self.clashes.learn_from(error),
        }
    }
}

fn innermost(statement: &mut Statement) -> &mut Statement {
    match statement {
        Statement::Explain(explain) => innermost(&mut explain.statement),
        other => other,
    }
}

async fn prepare<T>(
    state: &SessionState,
    tokens: &Tokens,
    tree: &mut T,
    mends: &Mends,
    suffix: &str,
) -> Result<cte::Marks>
where
    T: VisitMut + datafusion::sql::sqlparser::ast::Visit,
{
    tokens.restore(tree, &state.config_options().catalog)?;
    values::keep_digits(tree, values::DIGITS_OF_ANY_DOUBLE);
    values::select_subqueries(tree);
    select_list::name_items(
        tree,
        &mends.clashes,
        state
            .config()
            .get_extension::<KeepingFieldPaths>()
            .is_none(),
    );
    _ = visit_expressions_mut(tree, |expr| {
        let names: &mut [Ident] = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(names) => names,
            _ => &mut [],
        };
        names
            .iter_mut()
            .filter(|name| mends.lowered.contains(&name.value))
            .for_each(|name| name.value = name.value.to_lowercase());
        widen_literal(expr);
        casts::rewrite_cast(expr);
        numbers::exact_literals(expr);
        ControlFlow::<()>::Continue(())
    });
    let mut tables = HashSet::new();
    for name in cte::forward_references(tree) {
        if let Ok(schema) = state.schema_for_ref(TableReference::bare(name.as_str()))
            && schema.table(&name).await?.is_some()
        {
            tables.insert(name);
        }
    }
    cte::mark(tree, &tables, suffix)
}

fn missing_in_this_case(error: &DataFusionError) -> Option<String> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else {
        return None;
    };
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = &**cause
    else {
        return None;
    };
    let lower = field.name.to_lowercase();
    (lower != field.name && valid_fields.iter().any(|valid| valid.name == lower))
        .then(|| field.name.clone())
}
