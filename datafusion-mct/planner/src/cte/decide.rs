//! Decides which CTEs are computed once, and replaces their references with scans of a stand-in table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, SubqueryAlias};
use datafusion::sql::sqlparser::ast::CteAsMaterialized;
use mct_common::settings::Settings;

use super::bind::SharedCte;
use super::scope::Marks;
use crate::tables::{TableFacts, facts_of};

/// What became of one CTE, for EXPLAIN.
#[derive(Debug, Clone)]
pub struct Decision {
    pub name: String,
    pub shared: bool,
    pub reason: String,
}

struct Body {
    /// The marked alias over the CTE's plan.
    plan: LogicalPlan,
    mark: String,
    /// The CTEs that it refers to directly, once for each reference.
    references: Vec<String>,
}

fn mark_of<'a>(plan: &'a LogicalPlan, marks: &Marks) -> Option<&'a str> {
    let LogicalPlan::SubqueryAlias(alias) = plan else {
        return None;
    };
    Some(alias.alias.table()).filter(|name| marks.contains_key(*name))
}

/// Returns the plan's direct references, and adds each CTE to `bodies` after those that it uses.
fn gather(plan: &LogicalPlan, marks: &Marks, bodies: &mut Vec<Body>) -> Result<Vec<String>> {
    let mut references = Vec::new();
    plan.apply_with_subqueries(|node| {
        let Some(mark) = mark_of(node, marks) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        if !bodies.iter().any(|body| body.mark == mark) {
            let inner = gather(node.inputs()[0], marks, bodies)?;
            bodies.push(Body {
                plan: node.clone(),
                mark: mark.into(),
                references: inner,
            });
        }
        references.push(mark.to_owned());
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(references)
}

pub fn share(
    plan: LogicalPlan,
    marks: &Marks,
    state: &SessionState,
) -> Result<(LogicalPlan, Vec<Decision>)> {
    if marks.is_empty() {
        return Ok((plan, Vec::new()));
    }
    let (settings, mut bodies) = (&Settings::of(state.config_options()), Vec::new());
    // For each CTE: how often it is named, and how often it would run if it were inlined.
    let mut counts: HashMap<String, (usize, usize)> = HashMap::new();
    let count =
        |counts: &mut HashMap<String, (usize, usize)>, references: &[String], runs: usize| {
            for reference in references {
                let (named, run) = counts.entry(reference.clone()).or_default();
                (*named, *run) = (*named + 1, run.saturating_add(runs));
            }
        };
    count(&mut counts, &gather(&plan, marks, &mut bodies)?, 1);
    let mut decisions = Vec::new();
    for body in bodies.iter().rev() {
        let (mark, (named, runs)) = (&marks[&body.mark], counts[&body.mark]);
        let (shared, reason) = decide(
            &Shape::of(&body.plan)?,
            is_aggregate(&body.plan),
            mark.hint,
            (named, runs),
            settings,
            &*facts_of(state),
        );
        count(&mut counts, &body.references, if shared { 1 } else { runs });
        decisions.push(Decision {
            name: mark.name.clone(),
            shared,
            reason,
        });
    }
    decisions.reverse();

    let mut replacements = HashMap::new();
    for (body, decision) in bodies.into_iter().zip(&decisions) {
        let LogicalPlan::SubqueryAlias(alias) = body.plan else {
            continue;
        };
        let input = substitute(Arc::unwrap_or_clone(alias.input), marks, &replacements)?;
        let mut replacement = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
            Arc::new(input),
            alias.alias.clone(),
        )?);
        if decision.shared {
            let stand_in = provider_as_source(Arc::new(SharedCte::new(
                &decision.name,
                analyzed(replacement, state)?,
            )));
            replacement = LogicalPlanBuilder::scan(alias.alias, stand_in, None)?.build()?;
        }
        replacements.insert(body.mark, replacement);
    }
    Ok((substitute(plan, marks, &replacements)?, decisions))
}

/// Only analysis gives a CASE or a UNION its true type.
pub fn analyzed(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    state
        .analyzer()
        .execute_and_check(plan, state.config_options(), |_, _| {})
}

fn substitute(
    plan: LogicalPlan,
    marks: &Marks,
    replacements: &HashMap<String, LogicalPlan>,
) -> Result<LogicalPlan> {
    let replacement = |node: &LogicalPlan| replacements.get(mark_of(node, marks)?).cloned();
    let replace = |node: LogicalPlan| {
        let replaced = match (&node, replacement(&node)) {
            (_, Some(replaced)) => replaced,
            // The reference's own alias makes the mark needless.
            (LogicalPlan::SubqueryAlias(outer), None) => match replacement(&outer.input) {
                Some(LogicalPlan::SubqueryAlias(inner)) => LogicalPlan::SubqueryAlias(
                    SubqueryAlias::try_new(inner.input, outer.alias.clone())?,
                ),
                _ => return Ok(Transformed::no(node)),
            },
            _ => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::new(replaced, true, TreeNodeRecursion::Jump))
    };
    plan.transform_down_with_subqueries(replace).data()
}

/// What a CTE does, as far as its cost goes.
#[derive(Default)]
struct Shape {
    volatile: bool,
    /// It has another value for each row of an outer query, each round of a recursion, or each value of a parameter.
    dependent: bool,
    aggregates: bool,
    joins: bool,
    multiplies: bool,
    sorts: bool,
    limits: bool,
    filters: bool,
    tables: Vec<Arc<dyn datafusion::catalog::TableProvider>>,
}

impl Shape {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut shape = Self {
            dependent: plan.exists(|node| Ok(node.contains_outer_reference()))?,
            ..Self::default()
        };
        let mut recursions = Vec::new();
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| {
                shape.volatile |= expr.is_volatile();
                shape.dependent |=
                    expr.exists(|inner| Ok(matches!(inner, Expr::Placeholder(_))))?;
                Ok(TreeNodeRecursion::Continue)
            })?;
            match node {
                LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => shape.aggregates = true,
                LogicalPlan::Join(join) => {
                    shape.joins = true;
                    shape.multiplies |= join.join_type == JoinType::Inner
                        && join.on.is_empty()
                        && join.filter.is_none();
                }
                LogicalPlan::Window(_) | LogicalPlan::Sort(_) => shape.sorts = true,
                LogicalPlan::Limit(_) => shape.limits = true,
                LogicalPlan::Filter(_) => shape.filters = true,
                LogicalPlan::RecursiveQuery(recursion) => {
                    shape.joins = true;
                    recursions.push(recursion.name.clone());
                }
                LogicalPlan::TableScan(scan) => {
                    let provider = source_as_provider(&scan.source).ok();
                    shape.tables.extend(provider.clone());
                    let provider = provider.as_deref();
                    shape.dependent |= provider
                        .and_then(|p| p.downcast_ref::<CteWorkTable>())
                        .is_some_and(|work| !recursions.iter().any(|name| name == work.name()));
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(shape)
    }
}

pub(super) fn is_volatile(plan: &LogicalPlan) -> bool {
    Shape::of(plan).is_ok_and(|shape| shape.volatile)
}

pub(super) fn may_differ_each_run(plan: &LogicalPlan) -> Result<bool> {
    Shape::of(plan).map(|shape| (shape.volatile || shape.limits) && !shape.dependent)
}

fn is_aggregate(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => true,
        LogicalPlan::Join(_) | LogicalPlan::Union(_) => plan.inputs().into_iter().all(is_aggregate),
        _ => matches!(plan.inputs()[..], [only] if is_aggregate(only)),
    }
}

fn decide(
    shape: &Shape,
    is_aggregate: bool,
    hint: Option<CteAsMaterialized>,
    (named, runs): (usize, usize),
    settings: &Settings,
    facts: &dyn TableFacts,
) -> (bool, String) {
    let used = format!("it is used {runs} times");
    let by_hive = settings.cte_threshold.is_some() || settings.cte_aggregate_only.is_some();
    let threshold = settings.cte_threshold.unwrap_or(3);
    match hint {
        _ if shape.dependent => (false, "it depends on the query around it".into()),
        _ if shape.volatile && runs > 1 => (true, format!("{used} and is volatile, so all must see the same rows")),
        Some(CteAsMaterialized::Materialized) => (true, "AS MATERIALIZED".into()),
        Some(CteAsMaterialized::NotMaterialized) => (false, "AS NOT MATERIALIZED".into()),
        None if by_hive && threshold == usize::MAX => (false, "hive.optimize.cte.materialize.threshold is -1".into()),
        None if by_hive && named < threshold => {
            (false, format!("its references, {named}, are below hive.optimize.cte.materialize.threshold, {threshold}"))
        }
        None if by_hive && !is_aggregate && settings.cte_aggregate_only != Some(false) => (
            false,
            "its output is not an aggregate, and hive.optimize.cte.materialize.full.aggregate.only is true".into(),
        ),
        None if by_hive => {
            (true, format!("its references, {named}, reach hive.optimize.cte.materialize.threshold, {threshold}"))
        }
        None if runs < 2 => (false, "it is used once".into()),
        None if shape.aggregates => (true, format!("{used} and aggregates")),
        None if shape.limits => (true, format!("{used} and has a LIMIT, so all should see the same rows")),
        None if shape.multiplies && !shape.filters => (false, "a cross join costs more to keep than to repeat".into()),
        None if shape.joins => (true, format!("{used} and joins")),
        None if shape.sorts => (true, format!("{used} and sorts")),
        None if shape.filters && shape.tables.iter().any(|table| facts.is_expensive_to_rescan(&**table)) => {
            (true, format!("{used} and filters files that are slow to read again"))
        }
        None => (false, "it only reads, which costs no more than keeping its rows".into()),
    }
}
