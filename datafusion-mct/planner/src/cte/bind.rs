//! Plans each shared CTE for all its readers together, with the columns and rows that any of them
//! wants.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use itertools::Itertools;
use mct_guard_core::walk::has_node;

use super::decide::is_volatile;
use super::fill::{Fill, state_for_one_reader};
use super::table::SharedCte;

/// What one reader asks of a CTE.
struct Demand {
    columns: Vec<usize>,
    filters: Vec<Expr>,
    limit: Option<usize>,
}

/// A CTE, and what all its readers ask of it.
struct Readers {
    cte: SharedCte,
    demands: Vec<Demand>,
}

impl Readers {
    /// The columns that any of them wants, in order.
    fn columns(&self) -> Vec<usize> {
        let all = self.demands.iter().flat_map(|demand| &demand.columns);
        all.copied().sorted().dedup().collect()
    }

    /// A filter that every row which some reader wants passes.
    ///
    /// Besides the plain union, it has one for each column alone, because only those
    /// get below an aggregate or a join, to prune partitions and files.
    fn filter(&self) -> Option<Expr> {
        let filtered = self.demands[0].filters.iter().flat_map(Expr::column_refs);
        let of_each_column = filtered.sorted().dedup().filter_map(|column| {
            self.union_of(|filter| filter.column_refs().iter().all(|other| *other == column))
        });
        conjunction(of_each_column.chain(self.union_of(|_| true)).unique())
    }

    /// The OR of those of the readers' filters that count. `None` if a reader has no such filter.
    fn union_of(&self, counts: impl Fn(&Expr) -> bool) -> Option<Expr> {
        let mut alternatives = Vec::new();
        for demand in &self.demands {
            let filters = demand.filters.iter().filter(|filter| counts(filter));
            alternatives.push(conjunction(filters.cloned())?);
        }
        disjunction(alternatives.into_iter().unique())
    }

    /// The number of rows that is enough for all, if each wants only the first few.
    fn limit(&self) -> Option<usize> {
        let mut largest = 0;
        for demand in &self.demands {
            largest = largest.max(demand.limit.filter(|_| demand.filters.is_empty())?);
        }
        Some(largest)
    }

    /// The CTE's body, cut down to what they want.
    fn body(&self) -> Result<LogicalPlan> {
        let mut body = LogicalPlanBuilder::from(Arc::clone(&self.cte.body));
        if let Some(filter) = self.filter() {
            body = body.filter(filter)?;
        }
        if let Some(limit) = self.limit() {
            body = body.limit(0, Some(limit))?;
        }
        let schema = self.cte.body.schema();
        let column = |index| Expr::Column(Column::from(schema.qualified_field(index)));
        body.project(self.columns().into_iter().map(column))?
            .build()
    }
}

/// Adds a plan's scans of shared CTEs to their readers, which are kept by the CTE's id.
fn add_readers(plan: &LogicalPlan, all: &mut BTreeMap<u64, Readers>) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let Some((scan, cte)) = SharedCte::read_by(node) {
            let filters = scan.filters.iter().flat_map(split_conjunction);
            let demand = Demand {
                columns: cte.columns(scan.projection.as_ref()),
                filters: filters.cloned().map(unnormalize_col).collect(),
                limit: scan.fetch,
            };
            let readers = all.entry(cte.id).or_insert(Readers {
                cte,
                demands: Vec::new(),
            });
            readers.demands.push(demand);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

pub(crate) fn reads_shared(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| Ok(SharedCte::read_by(node).is_some()))
}

/// Plans the shared CTEs that an optimized plan reads, and returns it ready for physical planning.
pub(crate) async fn bind<'a>(
    plan: &LogicalPlan,
    state: &SessionState,
    plan_body: impl Fn(LogicalPlan) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>>,
) -> Result<LogicalPlan> {
    // A body is optimized before those that it reads, because that shows what it wants of them.
    let mut waiting = BTreeMap::new();
    add_readers(plan, &mut waiting)?;
    let mut optimized = Vec::new();
    while let Some((_, readers)) = waiting.pop_last() {
        let body = state.optimize(&readers.body()?)?;
        add_readers(&body, &mut waiting)?;
        optimized.push((readers, body));
    }

    // It gets its physical plan after them, because its scans need theirs.
    let fallback = state_for_one_reader(state);
    let mut fills = HashMap::new();
    for (readers, body) in optimized.into_iter().rev() {
        let physical = plan_body(with_fills(body, &fills)?).await?;
        let columns = readers.columns();
        let cte = readers.cte;
        let fallback = fallback.clone().filter(|_| !is_volatile(&cte.body));
        let fill = Fill::new(cte.name, columns, physical, fallback);
        fills.insert(cte.id, Arc::new(fill));
    }
    with_fills(plan.clone(), &fills)
}

/// Gives each scan of a shared CTE the fill that it will read.
fn with_fills(plan: LogicalPlan, fills: &HashMap<u64, Arc<Fill>>) -> Result<LogicalPlan> {
    let attach = |node: LogicalPlan| {
        let Some((scan, mut cte)) = SharedCte::read_by(&node) else {
            return Ok(Transformed::no(node));
        };
        cte.fill = fills.get(&cte.id).cloned();
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
            source: provider_as_source(Arc::new(cte)),
            ..scan.clone()
        })))
    };
    plan.transform_up_with_subqueries(attach).data()
}
