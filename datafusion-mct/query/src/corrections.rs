//! Corrections to a statement's names that only planning can show to be needed.
//!
//! The syntax tree doesn't say which columns a table has. So the statement is planned, each failure
//! is examined, and it is planned again with what that showed.

use std::collections::BTreeSet;

use datafusion::common::{DataFusionError, Result, SchemaError};
use datafusion::logical_expr::{LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use mct_planner::guards::has_node;

/// All that a statement's failures have shown.
#[derive(Default)]
pub(super) struct Corrections {
    /// Double quotes keep their case, as other tables need, unless only the lower-case column
    /// exists.
    lowered: BTreeSet<String>,
    pub clashes: Clashes,
}

/// What is known of the names in a statement's select lists, all in lower case.
///
/// DataFusion refuses two items of one name with an error that has no fields and no kind of its
/// own.
/// So after any error that might be that one, we guess. First, every name beside a `*` is taken to
/// be repeated by it. Next, items are taken to be named alike. A plan then shows which names to
/// keep.
#[derive(Default)]
pub(super) struct Clashes {
    /// Names that are known to be repeated by a `*`.
    repeated: BTreeSet<String>,
    /// Names that are guessed to be. `None` until there is a reason to guess.
    guessed: Option<BTreeSet<String>>,
    /// Names that no column has.
    pub missing: BTreeSet<String>,
    /// Whether to suppose that DataFusion has one name for items that are spelt differently.
    pub has_lookalikes: bool,
    /// The names of the items that stand beside a `*`, as found on the syntax tree.
    pub beside_wildcard: BTreeSet<String>,
    /// Whether the tree has an item whose name DataFusion makes up.
    pub may_have_lookalikes: bool,
}

impl Corrections {
    /// Returns whether the error showed anything new.
    pub fn learn_from(&mut self, error: &DataFusionError) -> bool {
        match error.find_root() {
            DataFusionError::SchemaError(cause, _) => self.learn_from_schema(cause),
            // An error that points at a place in the text is about something else.
            DataFusionError::Plan(_) if error.diagnostic().is_none() => self.clashes.guess(),
            _ => false,
        }
    }

    fn learn_from_schema(&mut self, error: &SchemaError) -> bool {
        let clashes = &mut self.clashes;
        match error {
            SchemaError::AmbiguousReference { field } => {
                clashes.repeated.insert(field.name.to_lowercase())
            }
            SchemaError::FieldNotFound {
                field,
                valid_fields,
            } => {
                let lower = field.name.to_lowercase();
                let exists_in_lower_case =
                    lower != field.name && valid_fields.iter().any(|valid| valid.name == lower);
                if exists_in_lower_case && self.lowered.insert(field.name.clone()) {
                    return true;
                }
                // A wrong guess has renamed the only column of that name.
                let guessed = clashes.guessed.as_mut();
                guessed.is_some_and(|guessed| guessed.remove(&lower))
                    || clashes.missing.insert(lower)
            }
            _ => false,
        }
    }

    /// Forgets the guesses that a plan doesn't bear out. Returns whether there were any.
    pub fn drop_needless_guesses(&mut self, plan: &LogicalPlan) -> Result<bool> {
        let Some(guessed) = &mut self.clashes.guessed else {
            return Ok(false);
        };
        let mut has_dropped = false;
        for name in std::mem::take(guessed) {
            let shows_clash = |node: &LogicalPlan| {
                Ok(matches!(node, LogicalPlan::Projection(list) if avoids_clash(list, &name)))
            };
            if has_node(plan, shows_clash)? {
                guessed.insert(name);
            } else {
                has_dropped = true;
            }
        }
        Ok(has_dropped)
    }

    /// Puts a column's name in lower case, if only that one exists.
    pub fn lower_names(&self, expr: &mut Expr) {
        let names: &mut [Ident] = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(names) => names,
            _ => return,
        };
        for name in names {
            if self.lowered.contains(&name.value) {
                name.value = name.value.to_lowercase();
            }
        }
    }
}

impl Clashes {
    /// Whether a `*` is known or guessed to repeat a name.
    pub fn is_repeated(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.repeated.contains(&name) || self.guessed.iter().any(|all| all.contains(&name))
    }

    /// Makes the next guess. Returns false if none is left.
    fn guess(&mut self) -> bool {
        if self.guessed.is_none() && !self.beside_wildcard.is_empty() {
            self.guessed = Some(self.beside_wildcard.clone());
            return true;
        }
        let is_new = self.may_have_lookalikes && !self.has_lookalikes;
        self.has_lookalikes |= is_new;
        is_new
    }
}

/// Whether a select list has a column of this name, and also an item that gave way to it.
fn avoids_clash(list: &Projection, name: &str) -> bool {
    let items = || list.schema.iter().zip(&list.expr);
    let mut owners = items().filter(|((_, field), _)| field.name().to_lowercase() == name);
    owners.any(|((table, _), owner)| {
        items().any(|((_, field), item)| {
            let label = field.name().to_lowercase();
            // The columns of two tables don't clash.
            let original_name = || item.clone().unalias().schema_name().to_string();
            has_given_way(&label, name)
                && (table.is_none() || original_name() == owner.schema_name().to_string())
        })
    })
}

/// Whether a label is `name` with a number, or the path to a struct's field of that name.
fn has_given_way(label: &str, name: &str) -> bool {
    match label.rsplit_once('_') {
        Some((stem, number)) if stem == name => number.parse::<usize>().is_ok(),
        _ => label.ends_with(&format!("[{name}]")),
    }
}
