//! Decides whether a CTE is computed once, or again for each reference.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::sql::sqlparser::ast::CteAsMaterialized;
use mct_common::settings::Settings;
use mct_guard_core::tables::{TableFacts, table_of};
use mct_guard_core::walk::has_expr;

use super::scope::Mark;

/// Hive's default for the number of references at which it shares a CTE.
const HIVE_THRESHOLD: usize = 3;

/// What became of one CTE, and why. It displays as a line of EXPLAIN.
#[derive(Debug, Clone)]
pub struct Decision {
    pub(super) name: String,
    pub(super) shared: bool,
    reason: String,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.shared {
            "materialized"
        } else {
            "inlined"
        };
        write!(f, "{}: {outcome} ({})", self.name, self.reason)
    }
}

/// How much a CTE is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// How often it is named.
    pub references: usize,
    /// How often it would run if it were inlined.
    pub runs: usize,
}

/// Each with its reason.
enum Verdict {
    Share(String),
    Inline(String),
}

/// Correctness comes first, then what the user asked for, then cost.
pub(super) fn decide(
    body: &LogicalPlan,
    mark: &Mark,
    usage: Usage,
    settings: &Settings,
    facts: &dyn TableFacts,
) -> Result<Decision> {
    let shape = Shape::of(body)?;
    let follows_hive = settings.cte_threshold.is_some() || settings.cte_aggregate_only.is_some();
    let verdict = match mark.hint {
        _ if shape.dependent => Verdict::Inline("it depends on the query around it".into()),
        _ if shape.volatile && usage.runs > 1 => Verdict::Share(format!(
            "it is used {} times and is volatile, so all must see the same rows",
            usage.runs
        )),
        Some(CteAsMaterialized::Materialized) => Verdict::Share("AS MATERIALIZED".into()),
        Some(CteAsMaterialized::NotMaterialized) => Verdict::Inline("AS NOT MATERIALIZED".into()),
        None if follows_hive => by_hive_settings(body, usage.references, settings),
        None => by_cost(&shape, usage.runs, facts),
    };
    let shared = matches!(verdict, Verdict::Share(_));
    let (Verdict::Share(reason) | Verdict::Inline(reason)) = verdict;
    Ok(Decision {
        name: mark.name.clone(),
        shared,
        reason,
    })
}

fn by_hive_settings(body: &LogicalPlan, references: usize, settings: &Settings) -> Verdict {
    const THRESHOLD: &str = "hive.optimize.cte.materialize.threshold";
    const AGGREGATE_ONLY: &str = "hive.optimize.cte.materialize.full.aggregate.only";
    let threshold = settings.cte_threshold.unwrap_or(HIVE_THRESHOLD);
    if threshold == usize::MAX {
        Verdict::Inline(format!("{THRESHOLD} is -1"))
    } else if references < threshold {
        Verdict::Inline(format!(
            "its references, {references}, are below {THRESHOLD}, {threshold}"
        ))
    } else if !is_aggregate(body) && settings.cte_aggregate_only != Some(false) {
        Verdict::Inline(format!(
            "its output is not an aggregate, and {AGGREGATE_ONLY} is true"
        ))
    } else {
        Verdict::Share(format!(
            "its references, {references}, reach {THRESHOLD}, {threshold}"
        ))
    }
}

fn by_cost(shape: &Shape, runs: usize, facts: &dyn TableFacts) -> Verdict {
    let share = |because: &str| Verdict::Share(format!("it is used {runs} times and {because}"));
    let is_expensive = |table: &Arc<dyn TableProvider>| facts.is_expensive_to_rescan(&**table);
    if runs < 2 {
        Verdict::Inline("it is used once".into())
    } else if shape.aggregates {
        share("aggregates")
    } else if shape.limits {
        share("has a LIMIT, so all should see the same rows")
    } else if shape.cross_joins && !shape.filters {
        Verdict::Inline("a cross join costs more to keep than to repeat".into())
    } else if shape.joins {
        share("joins")
    } else if shape.sorts {
        share("sorts")
    } else if shape.filters && shape.tables.iter().any(is_expensive) {
        share("filters files that are slow to read again")
    } else {
        Verdict::Inline("it only reads, which costs no more than keeping its rows".into())
    }
}

/// What a CTE does, as far as its cost goes.
#[derive(Default)]
struct Shape {
    volatile: bool,
    /// Its rows depend on an outer query's row, a round of a recursion, or a parameter.
    dependent: bool,
    aggregates: bool,
    joins: bool,
    cross_joins: bool,
    sorts: bool,
    limits: bool,
    filters: bool,
    tables: Vec<Arc<dyn TableProvider>>,
    /// The recursive queries that lie wholly within it.
    recursions: Vec<String>,
}

impl Shape {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut shape = Self {
            dependent: plan.exists(|node| Ok(node.contains_outer_reference()))?,
            ..Self::default()
        };
        plan.apply_with_subqueries(|node| {
            shape.add(node)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(shape)
    }

    fn add(&mut self, node: &LogicalPlan) -> Result<()> {
        self.volatile |= has_expr(node, Expr::is_volatile_node)?;
        self.dependent |= has_expr(node, |expr| matches!(expr, Expr::Placeholder(_)))?;
        match node {
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => self.aggregates = true,
            LogicalPlan::Join(join) => {
                self.joins = true;
                self.cross_joins |= join.join_type == JoinType::Inner
                    && join.on.is_empty()
                    && join.filter.is_none();
            }
            LogicalPlan::Window(_) | LogicalPlan::Sort(_) => self.sorts = true,
            LogicalPlan::Limit(_) => self.limits = true,
            LogicalPlan::Filter(_) => self.filters = true,
            LogicalPlan::RecursiveQuery(recursion) => {
                self.joins = true;
                self.recursions.push(recursion.name.clone());
            }
            _ => {}
        }
        if let Some(table) = table_of(node) {
            if let Some(work) = table.downcast_ref::<CteWorkTable>() {
                self.dependent |= !self.recursions.iter().any(|name| name == work.name());
            }
            self.tables.push(table);
        }
        Ok(())
    }
}

pub(super) fn is_volatile(plan: &LogicalPlan) -> bool {
    Shape::of(plan).is_ok_and(|shape| shape.volatile)
}

/// Whether a plan can be run by itself, and may give other rows each time.
pub(super) fn may_differ_each_run(plan: &LogicalPlan) -> Result<bool> {
    let shape = Shape::of(plan)?;
    Ok((shape.volatile || shape.limits) && !shape.dependent)
}

/// Whether all of a plan's rows come from aggregates, which is what Hive asks.
fn is_aggregate(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => true,
        LogicalPlan::Join(_) | LogicalPlan::Union(_) => plan.inputs().into_iter().all(is_aggregate),
        _ => matches!(plan.inputs()[..], [only] if is_aggregate(only)),
    }
}
