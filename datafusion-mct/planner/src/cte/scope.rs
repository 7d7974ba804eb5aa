//! Resolves references to CTEs on the syntax tree, giving each CTE a name that is unique in its statement.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Cte, CteAsMaterialized, Ident, ObjectName, Query, TableAlias, TableFactor, Visit, VisitMut,
    Visitor, VisitorMut, With, visit_relations,
};
use mct_common::error::{Error, Result, bail};

/// The CTEs of a statement, by their unique names.
pub type Marks = HashMap<String, Mark>;

#[derive(Debug)]
pub struct Mark {
    pub name: String,
    pub hint: Option<CteAsMaterialized>,
}

/// As with tables, quotes don't make case matter.
fn normal(name: &Ident) -> String {
    name.value.to_lowercase()
}

fn bare(name: &ObjectName) -> Option<&Ident> {
    if let [only] = &name.0[..] {
        only.as_ident()
    } else {
        None
    }
}

/// The names by which a CTE may refer to a later one. A table of such a name comes first.
pub fn forward_references(statement: &impl Visit) -> HashSet<String> {
    struct Finder(HashSet<String>);
    impl Visitor for Finder {
        type Break = ();

        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            let mut later = HashSet::new();
            for cte in query.with.iter().flat_map(|with| &with.cte_tables).rev() {
                visit_relations(&cte.query, |name| {
                    self.0
                        .extend(bare(name).map(normal).filter(|name| later.contains(name)));
                    ControlFlow::<()>::Continue(())
                })?;
                later.insert(normal(&cte.alias.name));
            }
            ControlFlow::Continue(())
        }
    }
    let mut finder = Finder(HashSet::new());
    _ = statement.visit(&mut finder);
    finder.0
}

/// Renames every CTE and reference, and orders each WITH so that a CTE follows those that it uses.
///
/// `tables` holds those of the [`forward_references`] that name a table. `suffix` tells a view's CTEs from its reader's.
pub fn mark(
    statement: &mut impl VisitMut,
    tables: &HashSet<String>,
    suffix: &str,
) -> Result<Marks> {
    let mut marker = Marker {
        tables,
        suffix,
        marks: Marks::new(),
        scopes: Vec::new(),
        taken: Vec::new(),
    };
    statement
        .visit(&mut marker)
        .break_value()
        .map_or(Ok(marker.marks), Err)
}

/// One WITH clause.
struct Scope {
    /// Each CTE's name and unique name.
    names: Vec<(String, String)>,
    /// How many are in plain view: those before the one being visited, and itself if recursive.
    visible: usize,
    /// The one being visited, and for each the others that it uses.
    current: Option<usize>,
    uses: Vec<Vec<usize>>,
}

struct Marker<'a> {
    tables: &'a HashSet<String>,
    suffix: &'a str,
    marks: Marks,
    scopes: Vec<Scope>,
    /// The WITH of each query being visited, kept out of the tree so that it is visited only once.
    taken: Vec<Option<With>>,
}

impl Marker<'_> {
    fn enter(&mut self, with: &mut With) -> Result<()> {
        let mut names: Vec<(String, String)> = Vec::new();
        for cte in &mut with.cte_tables {
            let name = normal(&cte.alias.name);
            if names.iter().any(|(earlier, _)| *earlier == name) {
                bail!(Invalid, "the CTE {name} is defined twice in one WITH");
            }
            let unique = format!("{name}#{}{}", self.marks.len() + 1, self.suffix);
            cte.alias.name = Ident::with_quote('"', &unique);
            self.marks.insert(
                unique.clone(),
                Mark {
                    name: name.clone(),
                    hint: cte.materialized.take(),
                },
            );
            names.push((name, unique));
        }
        let (depth, count) = (self.scopes.len(), names.len());
        self.scopes.push(Scope {
            names,
            visible: 0,
            current: None,
            uses: vec![Vec::new(); count],
        });
        for (index, cte) in with.cte_tables.iter_mut().enumerate() {
            (self.scopes[depth].current, self.scopes[depth].visible) =
                (Some(index), index + usize::from(with.recursive));
            VisitMut::visit(&mut cte.query, self)
                .break_value()
                .map_or(Ok(()), Err)?;
        }
        let scope = &mut self.scopes[depth];
        (scope.current, scope.visible) = (None, count);
        let mut waiting: Vec<Option<Cte>> = with.cte_tables.drain(..).map(Some).collect();
        while let Some(first) = waiting.iter().position(Option::is_some) {
            let is_ready = |&index: &usize| {
                waiting[index].is_some()
                    && scope.uses[index]
                        .iter()
                        .all(|&used| used == index || waiting[used].is_none())
            };
            let Some(ready) = (first..count).find(is_ready) else {
                bail!(
                    Invalid,
                    "the CTE {} is part of a cycle of CTEs that refer to each other",
                    scope.names[first].0
                );
            };
            with.cte_tables.extend(waiting[ready].take());
        }
        Ok(())
    }

    fn resolve(&mut self, name: &str) -> Option<String> {
        let find = |forward: bool| {
            self.scopes
                .iter()
                .enumerate()
                .rev()
                .find_map(|(depth, scope)| {
                    let index = scope.names.iter().position(|(known, _)| known == name)?;
                    (if forward {
                        Some(index) != scope.current
                    } else {
                        index < scope.visible
                    })
                    .then_some((depth, index))
                })
        };
        let (depth, index) =
            find(false).or_else(|| find(true).filter(|_| !self.tables.contains(name)))?;
        let scope = &mut self.scopes[depth];
        if let Some(current) = scope.current {
            scope.uses[current].push(index);
        }
        Some(scope.names[index].1.clone())
    }
}

impl VisitorMut for Marker<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut with = query.with.take();
        let entered = with.as_mut().map_or(Ok(()), |with| self.enter(with));
        self.taken.push(with);
        entered
            .err()
            .map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        query.with = self.taken.pop().flatten();
        if query.with.is_some() {
            self.scopes.pop();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table {
            name,
            alias,
            args: None,
            version,
            ..
        } = factor
            && let Some(written) = bare(name).cloned()
            && let Some(unique) = self.resolve(&normal(&written))
        {
            if version.is_some() {
                return ControlFlow::Break(mct_common::error::error!(
                    Invalid,
                    "{written} is a CTE, which has no versions"
                ));
            }
            *name = ObjectName::from(vec![Ident::with_quote('"', unique)]);
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: written,
                columns: Vec::new(),
                at: None,
            });
        }
        ControlFlow::Continue(())
    }
}
