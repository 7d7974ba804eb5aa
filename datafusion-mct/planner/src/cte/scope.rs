//! Resolves references to CTEs on the syntax tree, giving each CTE a name that is unique in its
//! statement.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Cte, CteAsMaterialized, Ident, ObjectName, Query, TableAlias, TableFactor, Visit, VisitMut,
    Visitor, VisitorMut, With, visit_relations,
};
use mct_common::error::{Error, Result, bail, error};

/// The CTEs of a statement, by their unique names.
pub type Marks = HashMap<String, Mark>;

/// A CTE as the user wrote it.
#[derive(Debug)]
pub struct Mark {
    pub name: String,
    pub hint: Option<CteAsMaterialized>,
}

/// As with tables, quotes don't make case matter.
fn lower(name: &Ident) -> String {
    name.value.to_lowercase()
}

/// The name, if it has no schema. Only such a name can be a CTE's.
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
                    if let Some(name) = bare(name).map(lower)
                        && later.contains(&name)
                    {
                        self.0.insert(name);
                    }
                    ControlFlow::<()>::Continue(())
                })?;
                later.insert(lower(&cte.alias.name));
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
/// `tables` holds those of the [`forward_references`] that name a table.
/// `suffix` tells a view's CTEs from its reader's.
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
    match statement.visit(&mut marker) {
        ControlFlow::Continue(()) => Ok(marker.marks),
        ControlFlow::Break(error) => Err(error),
    }
}

/// A CTE of a WITH clause.
struct Entry {
    name: String,
    unique_name: String,
    /// The positions of the CTEs in the same clause that it refers to.
    uses: Vec<usize>,
}

/// One WITH clause.
struct WithScope {
    entries: Vec<Entry>,
    /// How many are declared so far: those before the one being visited, and itself if recursive.
    declared: usize,
    /// The one being visited.
    current: Option<usize>,
}

impl WithScope {
    /// Orders the clause's CTEs so that each follows those that it uses.
    fn sort(&self, ctes: &mut Vec<Cte>) -> Result<()> {
        let mut waiting: Vec<Option<Cte>> = ctes.drain(..).map(Some).collect();
        while let Some(first) = waiting.iter().position(Option::is_some) {
            let is_ready = |&index: &usize| {
                let mut uses = self.entries[index].uses.iter();
                waiting[index].is_some()
                    && uses.all(|&used| used == index || waiting[used].is_none())
            };
            let Some(ready) = (first..waiting.len()).find(is_ready) else {
                bail!(
                    Invalid,
                    "the CTE {} is part of a cycle of CTEs that refer to each other",
                    self.entries[first].name
                );
            };
            ctes.extend(waiting[ready].take());
        }
        Ok(())
    }
}

/// Walks a statement, and renames its CTEs and their references.
struct Marker<'a> {
    tables: &'a HashSet<String>,
    suffix: &'a str,
    marks: Marks,
    scopes: Vec<WithScope>,
    /// The WITH of each query being visited, kept out of the tree so that it is visited only once.
    taken: Vec<Option<With>>,
}

impl Marker<'_> {
    /// Opens the scope of a WITH clause, and visits its CTEs.
    fn enter(&mut self, with: &mut With) -> Result<()> {
        let mut entries: Vec<Entry> = Vec::new();
        for cte in &mut with.cte_tables {
            let entry = self.rename(cte);
            if entries.iter().any(|earlier| earlier.name == entry.name) {
                bail!(
                    Invalid,
                    "the CTE {} is defined twice in one WITH",
                    entry.name
                );
            }
            entries.push(entry);
        }
        let depth = self.scopes.len();
        self.scopes.push(WithScope {
            entries,
            declared: 0,
            current: None,
        });
        for (index, cte) in with.cte_tables.iter_mut().enumerate() {
            self.scopes[depth].current = Some(index);
            self.scopes[depth].declared = index + usize::from(with.recursive);
            if let ControlFlow::Break(error) = VisitMut::visit(&mut cte.query, self) {
                return Err(error);
            }
        }
        let scope = &mut self.scopes[depth];
        scope.current = None;
        scope.declared = scope.entries.len();
        scope.sort(&mut with.cte_tables)
    }

    fn rename(&mut self, cte: &mut Cte) -> Entry {
        let name = lower(&cte.alias.name);
        let unique_name = format!("{name}#{}{}", self.marks.len() + 1, self.suffix);
        cte.alias.name = Ident::with_quote('"', &unique_name);
        let mark = Mark {
            name: name.clone(),
            hint: cte.materialized.take(),
        };
        self.marks.insert(unique_name.clone(), mark);
        Entry {
            name,
            unique_name,
            uses: Vec::new(),
        }
    }

    /// The unique name of the CTE that a name refers to: one that is declared, or else a later one.
    fn resolve(&mut self, name: &str) -> Option<String> {
        let mut found = self.innermost(name, |scope, index| index < scope.declared);
        if found.is_none() && !self.tables.contains(name) {
            found = self.innermost(name, |scope, index| Some(index) != scope.current);
        }
        let (depth, index) = found?;
        let scope = &mut self.scopes[depth];
        if let Some(current) = scope.current {
            scope.entries[current].uses.push(index);
        }
        Some(scope.entries[index].unique_name.clone())
    }

    /// The depth of the innermost scope in which a CTE of this name counts, and its position there.
    fn innermost(
        &self,
        name: &str,
        counts: fn(&WithScope, usize) -> bool,
    ) -> Option<(usize, usize)> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            if let Some(index) = scope.entries.iter().position(|entry| entry.name == name)
                && counts(scope, index)
            {
                return Some((depth, index));
            }
        }
        None
    }
}

impl VisitorMut for Marker<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let mut with = query.with.take();
        if let Some(with) = &mut with
            && let Err(error) = self.enter(with)
        {
            return ControlFlow::Break(error);
        }
        self.taken.push(with);
        ControlFlow::Continue(())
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
            && let Some(unique) = self.resolve(&lower(&written))
        {
            if version.is_some() {
                return ControlFlow::Break(error!(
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
