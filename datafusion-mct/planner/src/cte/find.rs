//! Finds the CTEs of a logical plan, for sessions that plan their own SQL.
//!
//! DataFusion plans a CTE once, as a `SubqueryAlias`, and clones that for each reference. It then
//! rebuilds the nodes of each clone, but not their schemas. So two aliases are references to one
//! CTE if their schemas are the same allocation. Two subqueries with the same text are not.
//!
//! Two uses of a view are clones too, and so are the aliases in them, but each use must have rows
//! of its own. A use is an alias of its own above a cloned plan, so it can be told from a CTE, and
//! aliases are compared only within one use.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{LogicalPlan, SubqueryAlias};
use mct_guard_core::hooks::{AnalysisContext, Hook};

use super::scope::{Mark, Marks};
use super::share::Sharing;
use crate::session::Scope;

/// Puts a marked alias below each reference to a CTE that has several.
pub(crate) const FIND_IN_PLAN: Hook = Hook::BeforeCoercion {
    name: "mct_find_ctes",
    rewrite: mark_ctes,
};

/// Shares or inlines the CTEs that [`FIND_IN_PLAN`] marked.
pub(crate) const SHARE_FOUND: Hook = Hook::AfterCoercion {
    name: "mct_share_ctes",
    rewrite: share_marked,
};

/// A marked alias is the CTE's name, this, and a number.
const MARK_SEPARATOR: &str = "#found";

/// What a node has in common with its clones, and with no other node.
type Identity = *const DFSchema;

fn identity(alias: &SubqueryAlias) -> Identity {
    Arc::as_ptr(&alias.schema)
}

/// The identity of the plan below an alias. `None` if that is only another alias.
fn identity_below(alias: &SubqueryAlias) -> Option<Identity> {
    let schema = alias.input.schema();
    let mut node = &*alias.input;
    // A filter, a sort or a limit has its input's schema.
    while let [input] = node.inputs()[..]
        && Arc::ptr_eq(input.schema(), schema)
    {
        node = input;
    }
    (!matches!(node, LogicalPlan::SubqueryAlias(_))).then_some(Arc::as_ptr(schema))
}

/// The aliases that are uses of a view which is used more than once.
fn repeated_views(plan: &LogicalPlan) -> Result<HashSet<Identity>> {
    let mut aliases_above: HashMap<Identity, HashSet<Identity>> = HashMap::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::SubqueryAlias(alias) = node
            && let Some(below) = identity_below(alias)
        {
            let aliases = aliases_above.entry(below).or_default();
            aliases.insert(identity(alias));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let repeated = aliases_above.into_values().filter(|uses| uses.len() > 1);
    Ok(repeated.flatten().collect())
}

/// A CTE or a subquery, with all its clones.
struct Candidate {
    /// The uses of views that it lies within, outermost first.
    views: Vec<Identity>,
    alias: SubqueryAlias,
    references: usize,
}

struct Finder {
    repeated_views: HashSet<Identity>,
    candidates: Vec<Candidate>,
}

impl Finder {
    fn index_of(&self, alias: &SubqueryAlias, views: &[Identity]) -> Option<usize> {
        self.candidates.iter().position(|known| {
            // Clones of a plan that was optimized before may have had other filters pushed into
            // them.
            identity(&known.alias) == identity(alias)
                && known.views == views
                && known.alias == *alias
        })
    }

    /// The uses of views that an alias's input lies within.
    fn views_below(&self, alias: &SubqueryAlias, views: &[Identity]) -> Vec<Identity> {
        let mut views = views.to_vec();
        views.extend(self.repeated_views.get(&identity(alias)));
        views
    }

    /// Counts references as they were written: those in a CTE's body count once.
    fn count(&mut self, plan: &LogicalPlan, views: &[Identity]) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::SubqueryAlias(alias) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            match self.index_of(alias, views) {
                Some(index) => self.candidates[index].references += 1,
                None => {
                    self.candidates.push(Candidate {
                        views: views.to_vec(),
                        alias: alias.clone(),
                        references: 1,
                    });
                    self.count(&alias.input, &self.views_below(alias, views))?;
                }
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(())
    }

    fn mark(&self, plan: LogicalPlan, views: &[Identity]) -> Result<LogicalPlan> {
        let mark_alias = |node: LogicalPlan| {
            let LogicalPlan::SubqueryAlias(mut alias) = node else {
                return Ok(Transformed::no(node));
            };
            let index = self.index_of(&alias, views);
            let views = self.views_below(&alias, views);
            let mut input = self.mark(Arc::unwrap_or_clone(alias.input), &views)?;
            if let Some(index) = index.filter(|&index| self.candidates[index].references > 1) {
                let mark = format!("{}{MARK_SEPARATOR}{index}", alias.alias.table());
                let mark = datafusion::common::TableReference::bare(mark);
                input = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(input), mark)?);
            }
            alias.input = Arc::new(input);
            let marked = LogicalPlan::SubqueryAlias(alias);
            Ok(Transformed::new(marked, true, TreeNodeRecursion::Jump))
        };
        plan.transform_down_with_subqueries(mark_alias).data()
    }
}

fn mark_ctes(plan: LogicalPlan, context: &AnalysisContext<'_>) -> Result<LogicalPlan> {
    if Scope::of(context.options) != Scope::AllTables {
        return Ok(plan);
    }
    let mut finder = Finder {
        repeated_views: repeated_views(&plan)?,
        candidates: Vec::new(),
    };
    finder.count(&plan, &[])?;
    if finder.candidates.iter().all(|cte| cte.references == 1) {
        return Ok(plan);
    }
    finder.mark(plan, &[])
}

fn share_marked(plan: LogicalPlan, context: &AnalysisContext<'_>) -> Result<LogicalPlan> {
    if Scope::of(context.options) != Scope::AllTables {
        return Ok(plan);
    }
    let mut marks = Marks::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::SubqueryAlias(alias) = node
            && let Some((name, _)) = alias.alias.table().rsplit_once(MARK_SEPARATOR)
        {
            let mark = Mark {
                name: name.into(),
                hint: None,
            };
            marks.insert(alias.alias.table().into(), mark);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let sharing = Sharing {
        marks: &marks,
        options: context.options,
        facts: context.facts,
        // The plan has just been analyzed.
        analyze: &Ok,
    };
    Ok(sharing.apply(plan)?.0)
}
