//! Lifts a correlation over each kind of operator, or refuses to.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, FetchType, Join, Limit, LogicalPlan,
    Projection, SkipType, SortExpr, SubqueryAlias, Window, WindowFrame, lit,
};
use datafusion::optimizer::OptimizerConfig;

use super::{Lifted, Needed, refuse_unequal};
use crate::logical::filter_pushdown::has_total;
use crate::logical::subqueries::correlation::{check_reach, is_correlated, refuse};

impl<'a> Lifted<'a> {
    pub fn of(plan: &LogicalPlan, needed: Needed, config: &'a dyn OptimizerConfig) -> Result<Self> {
        if !is_correlated(plan)? {
            return Ok(Self {
                rows: plan.clone(),
                conditions: Vec::new(),
                deferred: HashMap::new(),
                order: Vec::new(),
                config,
            });
        }
        let input = match (plan, plan.inputs().as_slice()) {
            (LogicalPlan::Join(join), _) => return Self::of_join(join, needed, config),
            (_, [input]) => *input,
            _ => return refuse("in a UNION, a VALUES or a recursive query"),
        };
        let needed_below = needed_of_input(plan, needed)?;
        let mut lifted = Self::of(input, needed_below, config)?;
        plan.apply_subqueries(|nested| {
            check_reach(nested, lifted.rows.schema()).map(|()| TreeNodeRecursion::Continue)
        })?;
        match plan {
            LogicalPlan::Subquery(_) => {}
            LogicalPlan::Filter(filter) => lifted.filter(&filter.predicate)?,
            LogicalPlan::Projection(projection) => lifted.project(projection)?,
            LogicalPlan::SubqueryAlias(alias) => lifted.alias(alias)?,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => lifted.sort(&sort.expr)?,
            LogicalPlan::Limit(_) if needed_below == Needed::Existence => {}
            LogicalPlan::Limit(limit) => lifted.limit(limit)?,
            LogicalPlan::Distinct(Distinct::All(_)) if needed != Needed::Rows => {}
            LogicalPlan::Distinct(Distinct::All(input)) => {
                lifted.group(input.schema().columns().into_iter().map(Expr::Column), &[])?;
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => lifted.distinct_on(distinct)?,
            LogicalPlan::Aggregate(aggregate) => lifted.aggregate(aggregate, needed)?,
            LogicalPlan::Window(window) => lifted.window(window)?,
            LogicalPlan::Unnest(unnest) => {
                let lists = unnest.exec_columns.clone();
                if lists.iter().any(|list| lifted.deferred.contains_key(list)) {
                    return refuse("in an UNNEST that doesn't follow a CROSS JOIN with that query");
                }
                lifted.extend(|rows| {
                    rows.unnest_columns_with_options(lists, unnest.options.clone())
                })?;
            }
            _ => return refuse("below an operator that can't be joined"),
        }
        Ok(lifted)
    }

    fn of_join(join: &Join, needed: Needed, config: &'a dyn OptimizerConfig) -> Result<Self> {
        const PLACE: &str = "in an outer join, an INTERSECT or an EXCEPT";
        let (lifts_left, lifts_right) = liftable_sides(join.join_type);
        if (!lifts_left && is_correlated(&join.left)?)
            || (!lifts_right && is_correlated(&join.right)?)
        {
            return refuse(PLACE);
        }
        let needed = needed.with_values();
        let mut lifted = Self::of(&join.left, needed, config)?;
        let right = Self::of(&join.right, needed, config)?;
        lifted.conditions.extend(right.conditions);
        lifted.deferred.extend(right.deferred);
        lifted.order.clear();
        for (left, right) in &join.on {
            lifted.inner_only(&left.clone().eq(right.clone()), "in the key of a join")?;
        }
        let (filter, above) = match &join.filter {
            Some(filter) if join.join_type == JoinType::Inner => (None, Some(filter)),
            Some(filter) => (Some(lifted.inner_only(filter, PLACE)?), None),
            None => (None, None),
        };
        lifted.rows = LogicalPlan::Join(Join::try_new(
            lifted.rows.into(),
            right.rows.into(),
            join.on.clone(),
            filter,
            join.join_type,
            join.join_constraint,
            join.null_equality,
            join.null_aware,
        )?);
        if let Some(filter) = above {
            lifted.filter(filter)?;
        }
        Ok(lifted)
    }

    fn project(&mut self, projection: &Projection) -> Result<()> {
        let mut columns = Vec::new();
        let mut deferred = HashMap::new();
        for (expr, name) in projection.expr.iter().zip(projection.schema.columns()) {
            let value = self.resolve(expr)?;
            if value.contains_outer() {
                deferred.insert(name, self.lift_expr(value.unalias())?);
            } else if value.is_volatile()
                && matches!(*projection.input, LogicalPlan::EmptyRelation(_))
            {
                // Its one value would serve every outer row.
                return refuse("beside a volatile function, with no FROM");
            } else {
                columns.push(value);
            }
        }
        self.deferred = deferred;
        columns.extend(self.carried());
        self.extend(|rows| rows.project(columns))
    }

    fn alias(&mut self, alias: &SubqueryAlias) -> Result<()> {
        self.extend(|rows| rows.alias(alias.alias.clone()))?;
        let names = alias.input.schema().columns().into_iter();
        self.deferred = names
            .zip(alias.schema.columns())
            .filter_map(|(old, new)| Some((new, self.deferred.remove(&old)?)))
            .collect();
        let qualify = |part: Expr| {
            Ok(match part {
                Expr::Column(column) => {
                    Transformed::yes(column.with_relation(alias.alias.clone()).into())
                }
                other => Transformed::no(other),
            })
        };
        for expr in self.lifted_mut() {
            *expr = std::mem::take(expr).transform_up(qualify).data()?;
        }
        Ok(())
    }

    fn sort(&mut self, keys: &[SortExpr]) -> Result<()> {
        self.order.clear();
        for key in keys {
            let value = self.lift_expr(self.resolve(&key.expr)?)?;
            self.order.push(key.with_expr(value));
        }
        Ok(())
    }

    fn limit(&mut self, limit: &Limit) -> Result<()> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse("below a LIMIT or OFFSET that is not a number");
        };
        self.keep_range(self.keys_below("a LIMIT or OFFSET")?, skip, fetch)
    }

    fn distinct_on(&mut self, distinct: &DistinctOn) -> Result<()> {
        self.sort(distinct.sort_expr.as_deref().unwrap_or_default())?;
        let mut keys = self.keys_below("a DISTINCT ON")?;
        for key in &distinct.on_expr {
            keys.push(self.inner_only(key, "in a DISTINCT ON")?);
        }
        self.keep_range(keys, 0, Some(1))?;
        self.project(&Projection::try_new(
            distinct.select_expr.clone(),
            distinct.input.clone(),
        )?)
    }

    /// Numbers the rows that have the same keys, and keeps those that a LIMIT would.
    fn keep_range(&mut self, keys: Vec<Expr>, skip: usize, fetch: Option<usize>) -> Result<()> {
        if self.order.iter().any(|key| key.expr.contains_outer()) {
            return refuse("in an ORDER BY that chooses rows");
        }
        let has_strict_order = Some(true);
        let numbering = row_number()
            .partition_by(keys)
            .order_by(self.order.clone())
            .window_frame(WindowFrame::new(has_strict_order))
            .build()?;
        let name = self.config.alias_generator().next("__position");
        let position = Expr::Column(Column::new_unqualified(&name));
        let last = fetch.map(|fetch| skip.saturating_add(fetch));
        let bounds = [
            (skip > 0).then(|| position.clone().gt(lit(skip as u64))),
            last.map(|last| position.lt_eq(lit(last as u64))),
        ];
        let Some(is_in_range) = conjunction(bounds.into_iter().flatten()) else {
            return Ok(());
        };
        self.extend(|rows| rows.window([numbering.alias(name)])?.filter(is_in_range))
    }

    fn aggregate(&mut self, aggregate: &Aggregate, needed: Needed) -> Result<()> {
        if has_total(aggregate) {
            return refuse("below a total that is joined, rolled up or aggregated again");
        }
        if needed != Needed::Rows && aggregate.aggr_expr.is_empty() {
            let keys = aggregate.group_expr.clone();
            return self.project(&Projection::try_new(keys, aggregate.input.clone())?);
        }
        self.group(aggregate.group_expr.iter().cloned(), &aggregate.aggr_expr)
    }

    fn group(&mut self, keys: impl Iterator<Item = Expr>, calls: &[Expr]) -> Result<()> {
        const PLACE: &str = "in an aggregate's argument, a GROUP BY or a DISTINCT";
        let mut keys: Vec<_> = keys.collect();
        for expr in keys.iter().chain(calls) {
            self.inner_only(expr, PLACE)?;
        }
        self.deferred.clear();
        self.order.clear();
        keys.extend(self.keys_below("a GROUP BY or a DISTINCT")?);
        let rows = std::mem::take(&mut self.rows);
        self.rows = LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), keys, calls.to_vec())?);
        Ok(())
    }

    fn window(&mut self, window: &Window) -> Result<()> {
        let keys = match self.keys() {
            Some(keys) => keys,
            None if keeps_whole_partitions(window)? => Vec::new(),
            None => return refuse_unequal("a window function"),
        };
        let mut calls = Vec::new();
        for call in &window.window_expr {
            let name = call.schema_name().to_string();
            let mut call = self
                .inner_only(call, "in a window function")?
                .unalias_nested()
                .data;
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by.extend(keys.clone());
            }
            calls.push(call.alias(name));
        }
        self.extend(|rows| rows.window(calls))
    }
}

impl Needed {
    /// What is needed of rows whose values an operator looks at.
    fn with_values(self) -> Self {
        if self == Self::Existence {
            Self::Values
        } else {
            self
        }
    }
}

fn needed_of_input(plan: &LogicalPlan, needed: Needed) -> Result<Needed> {
    Ok(match plan {
        LogicalPlan::Filter(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Distinct(Distinct::On(_)) => needed.with_values(),
        LogicalPlan::Limit(limit) if needed == Needed::Existence && keeps_first_row(limit)? => {
            needed
        }
        LogicalPlan::Limit(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => Needed::Rows,
        _ => needed,
    })
}

pub fn keeps_first_row(limit: &Limit) -> Result<bool> {
    Ok(matches!(
        (limit.get_skip_type()?, limit.get_fetch_type()?),
        (SkipType::Literal(0), FetchType::Literal(None | Some(1..)))
    ))
}

/// Whether a filter on a join's left side may run after the join instead, and one on its right.
pub fn liftable_sides(join_type: JoinType) -> (bool, bool) {
    use JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi};
    match join_type {
        Inner => (true, true),
        Full => (false, false),
        Left | LeftSemi | LeftAnti | LeftMark => (true, false),
        _ => (false, true),
    }
}

/// Whether the correlation below a window reads only what each of its functions partitions by.
fn keeps_whole_partitions(window: &Window) -> Result<bool> {
    let LogicalPlan::Filter(filter) = &*window.input else {
        return Ok(false);
    };
    let correlations = split_conjunction(&filter.predicate)
        .into_iter()
        .filter(|test| test.contains_outer());
    let keys: Vec<_> = correlations
        .flat_map(Expr::column_refs)
        .map(|key| Expr::Column(key.clone()))
        .collect();
    let partitions_by_keys = |function: &Expr| {
        matches!(function.clone().unalias(), Expr::WindowFunction(call)
            if keys.iter().all(|key| call.params.partition_by.contains(key)))
    };
    Ok(window.window_expr.iter().all(partitions_by_keys) && !is_correlated(&filter.input)?)
}
