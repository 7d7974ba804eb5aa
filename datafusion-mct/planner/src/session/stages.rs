//! Turns the guards' hooks into rules, each in its place among DataFusion's and behind the gate.
//!
//! A list of rules that lacks any of ours loses the rest, and gets them all afresh. A wrapper keeps
//! the name of the rule in it, so it can't be found again and may be wrapped twice, which is
//! harmless.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Analyzer, AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use mct_guard_core::hooks::{
    Analysis, AnalysisContext, AroundOptimizer, AroundPhysical, Hook, Optimization,
    PhysicalRewrite, Place,
};
use mct_guard_core::tables::TableFacts;

use super::Rules;
use super::gate::{BeginPass, EndPass, is_guarded, is_guarded_physical, pass_is_guarded};
use crate::guards::all_hooks;

type AnyOptimizerRule = Arc<dyn OptimizerRule + Send + Sync>;
type AnyPhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Plan = Arc<dyn ExecutionPlan>;

fn optimizer_names() -> impl Iterator<Item = &'static str> {
    let of_guards = all_hooks().filter_map(|hook| match hook {
        Hook::Optimizer { name, .. } => Some(name),
        _ => None,
    });
    of_guards.chain([BeginPass::NAME, EndPass::NAME])
}

pub(super) fn are_in_optimizer(rules: &[AnyOptimizerRule]) -> bool {
    optimizer_names().all(|name| rules.iter().any(|rule| rule.name() == name))
}

impl Rules {
    fn analyzer_names(&self) -> impl Iterator<Item = &str> {
        let of_guards = all_hooks().filter_map(|hook| match hook {
            Hook::BeforeCoercion { name, .. } | Hook::AfterCoercion { name, .. } => Some(name),
            _ => None,
        });
        let of_tables = self.analyzer_rules.iter().map(|rule| rule.name());
        of_tables.chain(of_guards.map(|name| name as &str))
    }

    fn physical_names(&self) -> impl Iterator<Item = &str> {
        let of_guards = all_hooks().filter_map(|hook| match hook {
            Hook::Physical { name, .. } => Some(name),
            _ => None,
        });
        let of_tables = self.physical_rules.iter().map(|rule| rule.name());
        of_tables.chain(of_guards.map(|name| name as &str))
    }

    pub(super) fn are_in_analyzer(&self, analyzer: &Analyzer) -> bool {
        let is_present = |name| analyzer.rules.iter().any(|rule| rule.name() == name);
        self.analyzer_names().all(is_present)
    }

    pub(super) fn are_in_physical_optimizer(&self, rules: &[AnyPhysicalRule]) -> bool {
        let is_present = |name| rules.iter().any(|rule| rule.name() == name);
        self.physical_names().all(is_present)
    }

    pub(super) fn add_to_analyzer(&self, analyzer: &mut Analyzer) {
        let rules = &mut analyzer.rules;
        rules.retain(|rule| self.analyzer_names().all(|name| name != rule.name()));
        let gated = |name, rewrite| {
            Arc::new(GatedAnalysis {
                name,
                rewrite,
                facts: Arc::clone(&self.facts),
            })
        };
        let mut first = self.analyzer_rules.clone();
        for hook in all_hooks() {
            match hook {
                Hook::BeforeCoercion { name, rewrite } => first.push(gated(name, rewrite)),
                Hook::AfterCoercion { name, rewrite } => rules.push(gated(name, rewrite)),
                _ => {}
            }
        }
        rules.splice(0..0, first);
    }

    pub(super) fn add_to_optimizer(&self, rules: &mut Vec<AnyOptimizerRule>) {
        rules.retain(|rule| optimizer_names().all(|name| name != rule.name()));
        for hook in all_hooks() {
            match hook {
                Hook::Optimizer {
                    name,
                    place,
                    rewrite,
                } => {
                    let at = index_of(place, rules.iter().map(|rule| rule.name()));
                    rules.insert(at, Arc::new(GatedOptimization { name, rewrite }));
                }
                Hook::AroundOptimizer { rule: name, around } => {
                    for rule in rules.iter_mut().filter(|rule| rule.name() == name) {
                        let stock = Arc::clone(rule);
                        *rule = Arc::new(WrappedOptimizerRule { stock, around });
                    }
                }
                _ => {}
            }
        }
        rules.insert(0, Arc::new(BeginPass(Arc::clone(&self.facts))));
        rules.push(Arc::new(EndPass(Arc::clone(&self.facts))));
    }

    pub(super) fn add_to_physical_optimizer(&self, rules: &mut Vec<AnyPhysicalRule>) {
        rules.retain(|rule| self.physical_names().all(|name| name != rule.name()));
        for hook in all_hooks() {
            match hook {
                Hook::Physical {
                    name,
                    place,
                    rewrite,
                } => {
                    let at = index_of(place, rules.iter().map(|rule| rule.name()));
                    let rule = GatedPhysicalRewrite {
                        name,
                        rewrite,
                        facts: Arc::clone(&self.facts),
                    };
                    rules.insert(at, Arc::new(rule));
                }
                Hook::AroundPhysical { prefix, around } => {
                    for rule in rules.iter_mut() {
                        if rule.name().starts_with(prefix) {
                            *rule = Arc::new(WrappedPhysicalRule {
                                stock: Arc::clone(rule),
                                around,
                                facts: Arc::clone(&self.facts),
                            });
                        }
                    }
                }
                _ => {}
            }
        }
        rules.splice(0..0, self.physical_rules.iter().cloned());
    }
}

/// Where a rule goes in a list. If the application has removed its neighbour, it goes first.
fn index_of<'a>(place: Place, mut names: impl Iterator<Item = &'a str>) -> usize {
    match place {
        Place::First => 0,
        Place::Before(next) => names.position(|name| name == next).unwrap_or(0),
        Place::Last => names.count(),
    }
}

#[derive(Debug)]
struct GatedAnalysis {
    name: &'static str,
    rewrite: Analysis,
    facts: Arc<dyn TableFacts>,
}

impl AnalyzerRule for GatedAnalysis {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let facts = &*self.facts;
        if !is_guarded(&plan, options, facts)? {
            return Ok(plan);
        }
        (self.rewrite)(plan, &AnalysisContext { options, facts })
    }
}

#[derive(Debug)]
struct GatedOptimization {
    name: &'static str,
    rewrite: Optimization,
}

impl OptimizerRule for GatedOptimization {
    fn name(&self) -> &str {
        self.name
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !pass_is_guarded() {
            return Ok(Transformed::no(plan));
        }
        (self.rewrite)(plan, config)
    }
}

#[derive(Debug)]
struct WrappedOptimizerRule {
    stock: AnyOptimizerRule,
    around: AroundOptimizer,
}

impl OptimizerRule for WrappedOptimizerRule {
    fn name(&self) -> &str {
        self.stock.name()
    }

    /// The optimizer asks this anew in each pass.
    fn apply_order(&self) -> Option<ApplyOrder> {
        match self.around {
            AroundOptimizer::WholePlan(_) if pass_is_guarded() => None,
            _ => self.stock.apply_order(),
        }
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !pass_is_guarded() {
            return self.stock.rewrite(plan, config);
        }
        let (AroundOptimizer::EachCall(around) | AroundOptimizer::WholePlan(around)) = self.around;
        around(&*self.stock, plan, config)
    }
}

#[derive(Debug)]
struct GatedPhysicalRewrite {
    name: &'static str,
    rewrite: PhysicalRewrite,
    facts: Arc<dyn TableFacts>,
}

impl PhysicalOptimizerRule for GatedPhysicalRewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !is_guarded_physical(&plan, options, &*self.facts)? {
            return Ok(plan);
        }
        (self.rewrite)(plan)
    }
}

#[derive(Debug)]
struct WrappedPhysicalRule {
    stock: AnyPhysicalRule,
    around: AroundPhysical,
    facts: Arc<dyn TableFacts>,
}

impl WrappedPhysicalRule {
    fn run(
        &self,
        stock: &dyn Fn(Plan) -> Result<Plan>,
        plan: Plan,
        options: &ConfigOptions,
    ) -> Result<Plan> {
        if !is_guarded_physical(&plan, options, &*self.facts)? {
            return stock(plan);
        }
        (self.around)(stock, plan)
    }
}

impl PhysicalOptimizerRule for WrappedPhysicalRule {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn schema_check(&self) -> bool {
        self.stock.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.run(&|plan| self.stock.optimize(plan, options), plan, options)
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        let stock = |plan| self.stock.optimize_with_context(plan, context);
        self.run(&stock, plan, context.config_options())
    }
}
