//! From the text of a statement to its logical plan: what we add to DataFusion's own parsing and
//! planning.
//!
//! [`tokenize`] gives [`Tokens`], which [`Tokens::parse`] turns into a [`Parsed`] statement, once.
//! [`plan`] can then be called on that any number of times.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod casts;
mod clauses;
mod constant;
mod corrections;
mod hidden_keys;
mod labels;
mod limits;
mod missing;
mod numbers;
mod parsed;
mod select_list;
mod set_operands;
mod source;
mod timestamps;
mod tokens;
mod values;
mod zones;

use std::collections::HashSet;
use std::ops::ControlFlow;

pub use constant::{constant, constant_at, convert, parse_expression, plan_expression};
use corrections::Corrections;
use datafusion::arrow::datatypes::Field;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, visit_expressions_mut};
use mct_common::error::Result;
use mct_planner::cte::{self, Marks, Sharing};
pub use mct_planner::cte::{Decision, Kept};
use mct_planner::guards::{finish_planning, mend_syntax};
use mct_planner::physical::tune_joins;
use mct_planner::stack::{Depth, balance_conditions, defer, on_large_stack};
use mct_planner::tables::facts_of;
pub use missing::{MissingTable, missing_table};
pub use parsed::Parsed;
use parsed::Tree;
pub use source::column_name;
use timestamps::widen_literal;
pub use tokens::{Tokens, tokenize};

/// What a statement is planned for.
#[derive(Debug, Clone, Copy)]
pub enum Purpose<'a> {
    /// To be run as it stands.
    Statement,
    /// As the query of CREATE TABLE AS.
    NewTable,
    /// As the query of an INSERT.
    Insert {
        /// The columns that the query's go to, by position.
        targets: &'a [&'a Field],
        /// What the INSERTs of one statement share, if there are several.
        kept: Option<&'a Kept>,
    },
    /// As a view, whose plan becomes part of its reader's.
    View {
        /// How many views deep it lies, from 1. That keeps its CTEs apart from its reader's.
        level: usize,
        /// Whether `s.a` keeps the name that DataFusion gives it, as in views of older releases.
        keeps_field_paths: bool,
    },
}

/// A logical plan, and the session that goes with it.
pub struct Planned {
    /// The session, with the settings that suit the plan.
    pub state: SessionState,
    /// For a new table or an INSERT it is analyzed, so its columns have their final types.
    pub plan: LogicalPlan,
    /// What became of each CTE.
    pub decisions: Vec<Decision>,
    depth: Depth,
}

impl Planned {
    /// For a plan that was made by other means. It must be called on a large stack.
    pub fn new(state: SessionState, plan: LogicalPlan) -> Result<Self> {
        let depth = Depth::of_plan(&plan)?;
        depth.check(state.config_options())?;
        Ok(Self {
            state,
            plan,
            decisions: Vec::new(),
            depth,
        })
    }

    /// A `DataFrame` that is safe to run on any thread, however deep the plan is.
    pub fn into_frame(self) -> DataFrame {
        if self.depth.is_deep() {
            DataFrame::new(self.state, defer(self.plan))
        } else {
            DataFrame::new(self.state, self.plan)
        }
    }
}

/// Plans one of DataFusion's statements, in a session of
/// [`Scope::Statement`](mct_planner::Scope::Statement).
pub async fn plan(
    mut state: SessionState,
    parsed: &Parsed,
    purpose: Purpose<'_>,
) -> Result<Planned> {
    on_large_stack(async move {
        let (plan, marks) = plan_with_corrections(&state, parsed, purpose).await?;
        let mut plan = balance_conditions(plan)?;
        let depth = Depth::of_plan(&plan)?;
        depth.check(state.config_options())?;
        tune_joins(&mut state, &plan)?;

        if let Purpose::Insert {
            kept: Some(kept), ..
        } = purpose
        {
            plan = kept.apply(plan, &state).await?;
        }
        let sharing = Sharing {
            marks: &marks,
            options: state.config_options(),
            facts: &*facts_of(&state),
            analyze: &|body| cte::analyzed(body, &state),
        };
        let (mut plan, decisions) = sharing.apply(plan)?;
        if matches!(purpose, Purpose::NewTable | Purpose::Insert { .. }) {
            plan = cte::analyzed(plan, &state)?;
        }
        Ok(Planned {
            state,
            plan,
            decisions,
            depth,
        })
    })
    .await
}

/// Plans a statement, and again for as long as its failures show how to correct its names.
async fn plan_with_corrections(
    state: &SessionState,
    parsed: &Parsed,
    purpose: Purpose<'_>,
) -> Result<(LogicalPlan, Marks)> {
    let mut corrections = Corrections::default();
    // A plan that was made with more corrections than it seemed to need.
    let mut fallback = None;
    loop {
        let mut statement = parsed.statement().clone();
        let marks = prepare(&mut statement, state, purpose, &mut corrections).await?;
        match state
            .statement_to_plan(statement)
            .await
            .and_then(finish_planning)
        {
            Ok(plan) if corrections.drop_needless_guesses(&plan)? => fallback = Some((plan, marks)),
            Ok(plan) => return Ok((plan, marks)),
            Err(error) if corrections.learn_from(&error) => {}
            Err(error) => return fallback.ok_or_else(|| error.into()),
        }
    }
}

/// Rewrites a statement into the form that DataFusion plans as we want. Returns its CTEs.
async fn prepare(
    statement: &mut Statement,
    state: &SessionState,
    purpose: Purpose<'_>,
    corrections: &mut Corrections,
) -> Result<Marks> {
    let Some(mut tree) = Tree::of(statement) else {
        return Ok(Marks::new());
    };
    if let Tree::Statement(ast::Statement::Query(query)) = &mut tree {
        match purpose {
            Purpose::Statement => {}
            Purpose::Insert { targets, .. } => source::prepare_source(query, Some(targets)),
            Purpose::NewTable | Purpose::View { .. } => source::prepare_source(query, None),
        }
    }
    let (cte_suffix, keeps_field_paths) = match purpose {
        Purpose::View {
            level,
            keeps_field_paths,
        } => (format!(".{level}"), keeps_field_paths),
        _ => (String::new(), false),
    };

    values::keep_digits(&mut tree, values::DIGITS_OF_ANY_DOUBLE);
    values::select_subqueries(&mut tree);
    select_list::Namer::new(&mut corrections.clashes, keeps_field_paths).name_items(&mut tree);
    zones::rewrite(&mut tree);
    hidden_keys::hide_clashing_keys(&mut tree, &corrections.clashes);
    _ = visit_expressions_mut(&mut tree, |expr| {
        corrections.lower_names(expr);
        widen_literal(expr);
        casts::rewrite_cast(expr);
        numbers::exact_literals(expr);
        ControlFlow::<()>::Continue(())
    });

    let mut tables = HashSet::new();
    for name in cte::forward_references(&tree) {
        if let Ok(schema) = state.schema_for_ref(TableReference::bare(name.as_str()))
            && schema.table(&name).await?.is_some()
        {
            tables.insert(name);
        }
    }
    let marks = cte::mark(&mut tree, &tables, &cte_suffix)?;
    mend_syntax(&mut tree)?;
    Ok(marks)
}
