//! Names the items of select lists as SQL does.
//!
//! DataFusion refuses a repeated name, so a repeat gets a number. And it calls `s.a` by its whole
//! path, so that gets the alias `a`.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectFlavor, SelectItem, SetExpr, Visit, VisitMut, VisitorMut,
    WildcardAdditionalOptions, visit_expressions,
};

use super::corrections::Clashes;
use super::labels::{Label, LabelKind, Relations, lower};
use super::values::bodies_of;

/// Walks a statement, and gives aliases to the items that need them.
pub(super) struct Namer<'a> {
    clashes: &'a mut Clashes,
    keeps_field_paths: bool,
    /// How many queries are open.
    depth: usize,
}

/// The names around one select list.
struct Surroundings {
    relations: Relations,
    /// The names in the clauses that can refer to an item, such as ORDER BY.
    referred_to: HashSet<String>,
}

impl Surroundings {
    fn labels(&self, items: &[SelectItem]) -> Vec<Option<Label>> {
        items
            .iter()
            .map(|item| self.relations.label(item))
            .collect()
    }
}

impl<'a> Namer<'a> {
    pub fn new(clashes: &'a mut Clashes, keeps_field_paths: bool) -> Self {
        Self {
            clashes,
            keeps_field_paths,
            depth: 0,
        }
    }

    pub fn name_items(mut self, tree: &mut impl VisitMut) {
        _ = tree.visit(&mut self);
    }

    /// `referred_to` holds the names in the query's ORDER BY.
    fn name_select(&mut self, select: &mut Select, mut referred_to: HashSet<String>) {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        }
        referred_to.extend(names_in(&select.group_by));
        referred_to.extend(names_in(&select.having));
        referred_to.extend(names_in(&select.qualify));
        referred_to.extend(names_in(&select.distinct));
        let around = Surroundings {
            relations: Relations::of(select),
            referred_to,
        };
        let items = &mut select.projection;
        self.note_possible_clashes(items, &around);
        if !self.keeps_field_paths {
            self.name_fields(items, &around);
        }
        if self.clashes.has_lookalikes {
            items.iter_mut().for_each(name_by_text);
        }
        self.number_repeats(items, &around);
    }

    /// Tells [`Clashes`] what there is to guess at, should planning fail.
    fn note_possible_clashes(&mut self, items: &[SelectItem], around: &Surroundings) {
        let labels = around.labels(items);
        let has_wildcard = labels.iter().any(Option::is_none);
        for (item, label) in items.iter().zip(labels) {
            let Some(label) = label else {
                continue;
            };
            self.clashes.may_have_lookalikes |=
                matches!(label.kind, LabelKind::Cast | LabelKind::Text);
            if has_wildcard {
                let name = match around.relations.field_of(item) {
                    Some(field) => lower(&field),
                    None => label.name.to_lowercase(),
                };
                self.clashes.beside_wildcard.insert(name);
            }
        }
    }

    /// Calls `s.a` by its field, unless that name already means something else.
    fn name_fields(&self, items: &mut [SelectItem], around: &Surroundings) {
        let labels = around.labels(items);
        let is_taken = |name: &String| {
            let is_column =
                around.referred_to.contains(name) && !self.clashes.missing.contains(name);
            let has_it = |label: &Option<Label>| match label {
                Some(label) => label.name == *name,
                None => self.clashes.is_repeated(name),
            };
            is_column || labels.iter().any(has_it)
        };
        for item in items {
            if let Some(field) = around.relations.field_of(item)
                && !is_taken(&lower(&field))
            {
                set_alias(item, field);
            }
        }
    }

    /// Calls each later item of a name `name_1`, `name_2` and so on. A `*` counts as the first.
    fn number_repeats(&self, items: &mut [SelectItem], around: &Surroundings) {
        let labels = around.labels(items);
        let has_wildcard = labels.iter().any(Option::is_none);
        let mut by_name: HashMap<&str, Vec<(usize, &Label)>> = HashMap::new();
        for (index, label) in labels.iter().enumerate() {
            if let Some(label) = label {
                by_name.entry(&label.name).or_default().push((index, label));
            }
        }
        for (name, mut namesakes) in by_name {
            // There the name has two meanings, so DataFusion's refusal stands.
            let is_alias = |(_, label): &(usize, &Label)| label.kind == LabelKind::Alias;
            if around.referred_to.contains(name) && namesakes.iter().any(is_alias) {
                continue;
            }
            // A cast gives way to the column itself.
            namesakes.sort_by_key(|(index, label)| (label.kind == LabelKind::Cast, *index));
            let is_in_wildcard = has_wildcard && self.clashes.is_repeated(name);
            for (rank, (index, label)) in namesakes.iter().enumerate() {
                // An outer query might mean the alias, and would get the column of the `*` instead.
                let is_inner_alias = label.kind == LabelKind::Alias && self.depth > 1;
                let mut earlier = namesakes[..rank].iter();
                if (is_in_wildcard && !is_inner_alias)
                    || earlier.any(|(_, earlier)| label.repeats(earlier))
                {
                    let number = rank + usize::from(is_in_wildcard);
                    let alias = Ident::with_quote('"', format!("{name}_{number}"));
                    set_alias(&mut items[*index], alias);
                }
            }
        }
    }
}

/// Calls an expression by the text that the user wrote, which DataFusion would have simplified.
fn name_by_text(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && Label::of_expr(expr).kind != LabelKind::Column
    {
        let text = Ident::with_quote('"', expr.to_string());
        set_alias(item, text);
    }
}

fn set_alias(item: &mut SelectItem, alias: Ident) {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        *item = SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias,
        };
    }
}

/// The unqualified names in a clause.
fn names_in(clause: &impl Visit) -> HashSet<String> {
    let mut names = HashSet::new();
    _ = visit_expressions(clause, |expr| {
        if let Expr::Identifier(name) = expr {
            names.insert(lower(name));
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

impl VisitorMut for Namer<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        let ordered_by = names_in(&query.order_by);
        for body in bodies_of(query) {
            if let SetExpr::Select(select) = body {
                self.name_select(select, ordered_by.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
