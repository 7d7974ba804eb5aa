//! What DataFusion knows of constant and equal columns outlives its truth.
//!
//! It keeps one input's constants above an outer join, a union or a rollup. It also drops a
//! constant from a sort's keys, and then loses track of it in a later rule, or on the way to a
//! worker. So the operators that would misuse such knowledge get their inputs without it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, make_with_child};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use itertools::Itertools;
use mct_guard_core::hooks::{Hook, Place, Plan};

pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_forget_constants",
    place: Place::Before("EnsureRequirements"),
    rewrite: forget_constants,
}];

/// What an operator must not know of its inputs. Each takes in those before it.
#[derive(Clone, Copy)]
enum Knowledge {
    /// That a column is constant.
    Constants,
    /// That an expression equals another. NULLs in place of its columns may break that.
    Expressions,
    /// That two columns are equal. A NULL in place of one breaks that, and a worker is not told.
    Equalities,
}

fn is_outer_join(plan: &Plan) -> bool {
    let of_hash = plan.downcast_ref().map(HashJoinExec::join_type);
    let of_loop = plan.downcast_ref().map(NestedLoopJoinExec::join_type);
    matches!(
        of_hash.or(of_loop),
        Some(JoinType::Left | JoinType::Right | JoinType::Full)
    )
}

/// The knowledge that an operator would misuse.
fn misused_by(plan: &Plan) -> Option<Knowledge> {
    if plan.is::<SortMergeJoinExec>() || is_outer_join(plan) {
        return Some(Knowledge::Expressions);
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_first_stage = aggregate.mode().input_mode() == AggregateInputMode::Raw;
        let kind = if groups.is_single() {
            Knowledge::Constants
        } else {
            Knowledge::Equalities
        };
        let is_ordered = aggregate
            .aggr_expr()
            .iter()
            .any(|call| !call.order_bys().is_empty());
        if is_first_stage && is_ordered {
            return Some(Knowledge::Equalities);
        }
        return (is_first_stage && !groups.is_empty()).then_some(kind);
    }
    if plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>() {
        return Some(Knowledge::Equalities);
    }
    (plan.is::<SortExec>() || plan.is::<UnionExec>()).then_some(Knowledge::Constants)
}

/// Whether DataFusion has such knowledge of a plan's rows, or where it may push a sort of them.
fn knows(input: &Plan, kind: Knowledge) -> bool {
    let mut below = input
        .children()
        .into_iter()
        .zip(input.maintains_input_order());
    knows_here(input, kind) || below.any(|(child, keeps_order)| keeps_order && knows(child, kind))
}

fn knows_here(input: &Plan, kind: Knowledge) -> bool {
    let properties = input.equivalence_properties();
    let constants = properties.constants();
    if constants.iter().any(|known| !known.expr.is::<Literal>()) {
        return true;
    }
    let members = properties.eq_group().iter().flat_map(|class| class.iter());
    let mut members = members.filter(|member| !member.is::<Literal>());
    match kind {
        Knowledge::Constants => false,
        Knowledge::Expressions => members.any(|member| !member.is::<Column>()),
        Knowledge::Equalities => members.next().is_some(),
    }
}

fn forget_constants(plan: Plan) -> Result<Plan> {
    let rewrite = |node: Plan| {
        let Some(kind) = misused_by(&node) else {
            return Ok(Transformed::no(node));
        };
        node.map_children(|input| {
            if knows(&input, kind) {
                return ForgetConstantsExec::hide(input);
            }
            Ok(Transformed::no(input))
        })
    };
    plan.transform_up(rewrite).data()
}

/// Passes its input on, and says nothing of it but how it is partitioned.
#[derive(Debug)]
pub struct ForgetConstantsExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ForgetConstantsExec {
    /// Puts the operator above `input`, unless it is there already.
    pub(crate) fn hide(input: Plan) -> Result<Transformed<Plan>> {
        // An endless stream can't be sorted anew, so it keeps what is known of its order.
        if input.is::<Self>() || input.boundedness().is_unbounded() {
            return Ok(Transformed::no(input));
        }
        Ok(Transformed::yes(Self::over(input)))
    }

    /// The operator above `input`.
    pub fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new(input.schema()));
        Arc::new(Self {
            input,
            properties: Arc::new(properties),
        })
    }
}

impl DisplayAs for ForgetConstantsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            Ok(())
        } else {
            f.write_str(self.name())
        }
    }
}

impl ExecutionPlan for ForgetConstantsExec {
    fn name(&self) -> &str {
        "ForgetConstantsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.swap_remove(0)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        // Operators above may count on what it shows of constant and equal columns.
        let mut items = projection.expr().iter().map(|item| &item.expr);
        if !items.clone().all(|item| item.is::<Column>()) || !items.all_unique() {
            return Ok(None);
        }
        Ok(Some(Self::over(make_with_child(projection, &self.input)?)))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_all(result))
    }
}
