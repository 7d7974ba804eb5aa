//! Replaces the references to each marked CTE: with scans of a stand-in table, or with its body.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SubqueryAlias};
use mct_common::settings::Settings;
use mct_guard_core::tables::TableFacts;

use super::decide::{Decision, Usage, decide};
use super::scope::Marks;
use super::table::SharedCte;

/// What is needed to share the CTEs of one plan.
pub struct Sharing<'a> {
    pub marks: &'a Marks,
    pub options: &'a ConfigOptions,
    pub facts: &'a dyn TableFacts,
    /// Gives a body its final types, which become those of its stand-in table.
    pub analyze: &'a dyn Fn(LogicalPlan) -> Result<LogicalPlan>,
}

/// One CTE.
struct Body {
    /// The marked alias over the CTE's plan.
    alias: SubqueryAlias,
    /// The marks of the CTEs that it refers to directly, once for each reference.
    references: Vec<String>,
}

impl Body {
    fn mark(&self) -> &str {
        self.alias.alias.table()
    }
}

/// What takes the place of each CTE, by its mark.
type Replacements = HashMap<String, LogicalPlan>;

impl Sharing<'_> {
    /// Returns the new plan, and what became of each CTE.
    pub fn apply(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Decision>)> {
        if self.marks.is_empty() {
            return Ok((plan, Vec::new()));
        }
        let mut bodies = Vec::new();
        let references = self.gather(&plan, &mut bodies)?;
        let decisions = self.decide_all(&references, &bodies)?;

        let mut replacements = Replacements::new();
        for (body, decision) in bodies.into_iter().zip(&decisions) {
            let mark = body.alias.alias;
            let input = substitute(Arc::unwrap_or_clone(body.alias.input), &replacements)?;
            let mut replacement = LogicalPlanBuilder::from(input).alias(mark.clone())?;
            if decision.shared {
                let cte = SharedCte::new(&decision.name, (self.analyze)(replacement.build()?)?);
                let stand_in = provider_as_source(Arc::new(cte));
                replacement = LogicalPlanBuilder::scan(mark.clone(), stand_in, None)?;
            }
            replacements.insert(mark.table().into(), replacement.build()?);
        }
        Ok((substitute(plan, &replacements)?, decisions))
    }

    /// Returns the plan's direct references, and adds each CTE to `bodies` after those that it
    /// uses.
    fn gather(&self, plan: &LogicalPlan, bodies: &mut Vec<Body>) -> Result<Vec<String>> {
        let mut references = Vec::new();
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::SubqueryAlias(alias) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let mark = alias.alias.table();
            if !self.marks.contains_key(mark) {
                return Ok(TreeNodeRecursion::Continue);
            }
            if !bodies.iter().any(|body| body.mark() == mark) {
                let body = Body {
                    alias: alias.clone(),
                    references: self.gather(&alias.input, bodies)?,
                };
                bodies.push(body);
            }
            references.push(mark.to_owned());
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(references)
    }

    /// How often a CTE would run depends on whether its readers are shared, so they are judged
    /// first.
    fn decide_all(&self, references: &[String], bodies: &[Body]) -> Result<Vec<Decision>> {
        let settings = Settings::of(self.options);
        let mut usages = HashMap::new();
        count(&mut usages, references, 1);
        let mut decisions = Vec::new();
        for body in bodies.iter().rev() {
            let usage = usages[body.mark()];
            let mark = &self.marks[body.mark()];
            let decision = decide(&body.alias.input, mark, usage, &settings, self.facts)?;
            let runs = if decision.shared { 1 } else { usage.runs };
            count(&mut usages, &body.references, runs);
            decisions.push(decision);
        }
        decisions.reverse();
        Ok(decisions)
    }
}

/// Counts the references of a reader that itself runs `runs` times.
fn count<'a>(usages: &mut HashMap<&'a str, Usage>, references: &'a [String], runs: usize) {
    for reference in references {
        let usage = usages.entry(reference).or_default();
        usage.references += 1;
        usage.runs = usage.runs.saturating_add(runs);
    }
}

fn substitute(plan: LogicalPlan, replacements: &Replacements) -> Result<LogicalPlan> {
    let replacement_of = |node: &LogicalPlan| match node {
        LogicalPlan::SubqueryAlias(alias) => replacements.get(alias.alias.table()),
        _ => None,
    };
    let replace = |node: LogicalPlan| {
        let replaced = if let Some(replacement) = replacement_of(&node) {
            replacement.clone()
        } else if let LogicalPlan::SubqueryAlias(reference) = &node
            && let Some(LogicalPlan::SubqueryAlias(inlined)) = replacement_of(&reference.input)
        {
            // The reference's own alias makes the mark needless.
            let body = LogicalPlanBuilder::from(Arc::clone(&inlined.input));
            body.alias(reference.alias.clone())?.build()?
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::new(replaced, true, TreeNodeRecursion::Jump))
    };
    plan.transform_down_with_subqueries(replace).data()
}
