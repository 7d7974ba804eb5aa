//! What DataFusion knows of constant and equal columns outlives its truth.
//!
//! It keeps one input's constants above an outer join, a union or a rollup. It also drops a constant from a
//! sort's keys, and then loses track of it in a later rule, or on the way to a worker. So the operators that
//! would misuse such knowledge get their inputs without it.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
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

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct ForgetConstants;

/// What an operator must not know of its inputs.
#[derive(Clone, Copy)]
enum Unsafe {
    Constants,
    /// Those too, and that an expression equals another. NULLs in place of its columns may break that.
    Expressions,
    /// Those too, and that two columns are equal. A NULL in place of one breaks that, and a worker is not told.
    Equalities,
}

fn unsafe_for(plan: &Plan) -> Option<Unsafe> {
    let join_type = (plan
        .downcast_ref::<HashJoinExec>()
        .map(|join| *join.join_type()))
    .or(plan
        .downcast_ref::<NestedLoopJoinExec>()
        .map(|join| *join.join_type()));
    if plan.is::<SortMergeJoinExec>()
        || matches!(
            join_type,
            Some(JoinType::Left | JoinType::Right | JoinType::Full)
        )
    {
        return Some(Unsafe::Expressions);
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_first_stage = aggregate.mode().input_mode() == AggregateInputMode::Raw;
        let kind = if groups.is_single() {
            Unsafe::Constants
        } else {
            Unsafe::Equalities
        };
        return (is_first_stage && !groups.is_empty()).then_some(kind);
    }
    if plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>() {
        return Some(Unsafe::Equalities);
    }
    (plan.is::<SortExec>() || plan.is::<UnionExec>()).then_some(Unsafe::Constants)
}

fn knows(input: &Plan, kind: Unsafe) -> bool {
    let properties = input.equivalence_properties();
    let mut members = properties
        .eq_group()
        .iter()
        .flat_map(|class| class.iter())
        .filter(|it| !it.is::<Literal>());
    match kind {
        _ if properties
            .constants()
            .iter()
            .any(|constant| !constant.expr.is::<Literal>()) =>
        {
            true
        }
        Unsafe::Constants => false,
        Unsafe::Expressions => members.any(|member| !member.is::<Column>()),
        Unsafe::Equalities => members.next().is_some(),
    }
}

impl PhysicalOptimizerRule for ForgetConstants {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shield = |node: Plan| {
            let Some(kind) = unsafe_for(&node) else {
                return Ok(Transformed::no(node));
            };
            node.map_children(|input| {
                // An endless stream can't be sorted anew, so it keeps what is known of its order.
                let forgets = knows(&input, kind) && !input.boundedness().is_unbounded();
                Ok(if forgets {
                    Transformed::yes(ForgetConstantsExec::over(input))
                } else {
                    Transformed::no(input)
                })
            })
        };
        plan.transform_up(shield).data()
    }

    fn name(&self) -> &str {
        "mct_forget_constants"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes its input on, and says nothing of it but how it is partitioned.
#[derive(Debug)]
pub struct ForgetConstantsExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ForgetConstantsExec {
    pub fn over(input: Plan) -> Plan {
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
