//! Names the items of select lists as SQL does. DataFusion refuses a repeated name, and calls `s.a` by its whole text.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectFlavor, SelectItem, SetExpr, TableFactor, Visit, VisitMut,
    Visitor, VisitorMut, WildcardAdditionalOptions, visit_expressions,
};

use super::values::bodies_of;

const NOT_UNIQUE: &str = "Projections require unique expression names";

/// In a session's configuration, it leaves `s.a` the name that DataFusion gives it.
#[derive(Debug)]
pub struct KeepingFieldPaths;

/// What failed plans have shown about a statement's names.
#[derive(Default)]
pub(super) struct Clashes {
    /// Names that a `*` repeats.
    repeated: Vec<String>,
    /// Names that no column has.
    missing: Vec<String>,
    /// Whether DataFusion has one name for items that are spelt differently.
    has_lookalikes: bool,
}

impl Clashes {
    /// Returns whether the error showed anything new.
    pub fn learn_from(&mut self, error: &DataFusionError) -> bool {
        let learn = |name: Option<String>, known: &mut Vec<String>| {
            name.filter(|name| !known.contains(name))
                .map(|name| known.push(name))
                .is_some()
        };
        let is_clash = matches!(error.find_root(), DataFusionError::Plan(text) if text.starts_with(NOT_UNIQUE));
        learn(repeated_name(error), &mut self.repeated)
            || learn(missing_name(error), &mut self.missing)
            || (is_clash && !std::mem::replace(&mut self.has_lookalikes, true))
    }
}

pub(super) fn name_items(tree: &mut impl VisitMut, clashes: &Clashes, names_fields: bool) {
    _ = tree.visit(&mut Namer {
        clashes,
        names_fields,
        depth: 0,
    });
}

fn missing_name(error: &DataFusionError) -> Option<String> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else {
        return None;
    };
    let SchemaError::FieldNotFound { field, .. } = &**cause else {
        return None;
    };
    Some(field.name.to_lowercase())
}

/// The column's name, if this is DataFusion's refusal of a repeated one.
fn repeated_name(error: &DataFusionError) -> Option<String> {
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::AmbiguousReference { field } => Some(field.name.to_lowercase()),
            _ => None,
        },
        DataFusionError::Plan(text) if text.starts_with(NOT_UNIQUE) => {
            let column = text
                .split('"')
                .skip(1)
                .step_by(2)
                .find(|expr| !expr.contains('('))?;
            column.rsplit('.').next().map(str::to_lowercase)
        }
        _ => None,
    }
}

/// What the tables of a FROM are called.
#[derive(Default)]
struct Relations(HashSet<String>);

impl Relations {
    /// The `a` of an item `s.a`, where `s` is a struct.
    fn field_of(&self, item: &SelectItem) -> Option<Ident> {
        let SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) = item else {
            return None;
        };
        let [.., parent, field] = &names[..] else {
            return None;
        };
        (!self.0.contains(&lower(parent))).then(|| field.clone())
    }

    /// `None` for a `*`.
    fn label(&self, item: &SelectItem) -> Option<Label> {
        match self.field_of(item) {
            Some(_) => Some(Label {
                name: item.to_string().to_lowercase(),
                table: None,
                kind: Kind::Other,
            }),
            None => Label::of(item),
        }
    }
}

impl Visitor for Relations {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let (name, alias) = match factor {
            TableFactor::Table { name, alias, .. } | TableFactor::Function { name, alias, .. } => {
                (name.0.last().and_then(|part| part.as_ident()), alias)
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::NestedJoin { alias, .. } => (None, alias),
            _ => (None, &None),
        };
        self.0
            .extend(alias.as_ref().map(|alias| &alias.name).or(name).map(lower));
        ControlFlow::Continue(())
    }
}

fn lower(name: &Ident) -> String {
    name.value.to_lowercase()
}

/// Quotes keep a name's case.
fn normalized(name: &Ident) -> String {
    if name.quote_style.is_some() {
        name.value.clone()
    } else {
        lower(name)
    }
}

/// What DataFusion calls an item.
struct Label {
    name: String,
    table: Option<String>,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Column,
    /// It is called as the column that it casts.
    Cast,
    Alias,
    Other,
}

impl Label {
    fn of(item: &SelectItem) -> Option<Self> {
        match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(Self {
                name: normalized(alias),
                table: None,
                kind: Kind::Alias,
            }),
            SelectItem::UnnamedExpr(expr) => Some(Self::of_expr(expr)),
            _ => None,
        }
    }

    fn of_expr(expr: &Expr) -> Self {
        let column = |name, table: Option<&Ident>| Self {
            name: normalized(name),
            table: table.map(lower),
            kind: Kind::Column,
        };
        match expr {
            Expr::Nested(inner) => Self::of_expr(inner),
            Expr::Identifier(name) => column(name, None),
            Expr::CompoundIdentifier(names) if names.len() > 1 => {
                column(&names[names.len() - 1], names.get(names.len() - 2))
            }
            Expr::Cast { expr, .. } => match Self::of_expr(expr) {
                inner @ Self {
                    kind: Kind::Column, ..
                } => Self {
                    kind: Kind::Cast,
                    ..inner
                },
                inner => inner,
            },
            other => {
                let text = other.to_string();
                Self {
                    name: if text.contains('\'') {
                        text
                    } else {
                        text.to_lowercase()
                    },
                    table: None,
                    kind: Kind::Other,
                }
            }
        }
    }

    fn repeats(&self, other: &Self) -> bool {
        let kinds = [&self.kind, &other.kind];
        let tables_differ =
            self.table.is_some() && other.table.is_some() && self.table != other.table;
        self.name == other.name
            && !tables_differ
            && !(kinds.contains(&&Kind::Cast) && kinds.contains(&&Kind::Alias))
    }
}

struct Namer<'a> {
    clashes: &'a Clashes,
    names_fields: bool,
    /// How many queries are open.
    depth: usize,
}

impl Namer<'_> {
    /// `ordered_by` holds the names in the query's ORDER BY.
    fn name_select(&self, select: &mut Select, mut ordered_by: HashSet<String>) {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        }
        ordered_by.extend(
            names_in(&select.group_by)
                .chain(names_in(&select.having))
                .chain(names_in(&select.qualify)),
        );
        ordered_by.extend(names_in(&select.distinct));
        let mut relations = Relations::default();
        _ = Visit::visit(&select.from, &mut relations);
        if self.names_fields {
            self.name_fields(&mut select.projection, &relations, &ordered_by);
        }
        if self.clashes.has_lookalikes {
            select.projection.iter_mut().for_each(name_by_text);
        }
        self.rename_repeats(&mut select.projection, &relations, &ordered_by);
    }

    /// Calls `s.a` by its field, unless that name already means something else.
    fn name_fields(
        &self,
        items: &mut [SelectItem],
        relations: &Relations,
        referred_to: &HashSet<String>,
    ) {
        let others: Vec<_> = items.iter().map(|item| relations.label(item)).collect();
        let is_taken = |name: &String| {
            let is_column = referred_to.contains(name) && !self.clashes.missing.contains(name);
            let has_it = |other: &Option<Label>| match other {
                Some(label) => label.name == *name,
                None => self.clashes.repeated.contains(name),
            };
            is_column || others.iter().any(has_it)
        };
        for item in items {
            if let Some(field) = relations
                .field_of(item)
                .filter(|field| !is_taken(&lower(field)))
            {
                set_alias(item, field);
            }
        }
    }

    fn rename_repeats(
        &self,
        items: &mut [SelectItem],
        relations: &Relations,
        referred_to: &HashSet<String>,
    ) {
        let labels: Vec<_> = items.iter().map(|item| relations.label(item)).collect();
        let has_wildcard = labels.iter().any(Option::is_none);
        let mut by_name = std::collections::HashMap::<&str, Vec<(usize, &Label)>>::new();
        for (at, label) in labels
            .iter()
            .enumerate()
            .filter_map(|(at, label)| Some((at, label.as_ref()?)))
        {
            by_name.entry(&label.name).or_default().push((at, label));
        }
        for (name, mut namesakes) in by_name {
            // A cast gives way to the column itself.
            namesakes.sort_by_key(|(at, label)| (label.kind == Kind::Cast, *at));
            let has_alias = namesakes.iter().any(|(_, label)| label.kind == Kind::Alias);
            // There the name has two meanings, so DataFusion's refusal stands.
            if has_alias && referred_to.contains(name) {
                continue;
            }
            let meets_wildcard = has_wildcard
                && self
                    .clashes
                    .repeated
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name));
            for (rank, (at, label)) in namesakes.iter().enumerate() {
                let gives_way = meets_wildcard && (label.kind != Kind::Alias || self.depth == 1);
                if gives_way
                    || namesakes[..rank]
                        .iter()
                        .any(|(_, earlier)| label.repeats(earlier))
                {
                    let number = rank + usize::from(meets_wildcard);
                    set_alias(
                        &mut items[*at],
                        Ident::with_quote('"', format!("{name}_{number}")),
                    );
                }
            }
        }
    }
}

fn name_by_text(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && Label::of_expr(expr).kind != Kind::Column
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
fn names_in(clause: &impl Visit) -> impl Iterator<Item = String> {
    let mut names = Vec::new();
    _ = visit_expressions(clause, |expr| {
        if let Expr::Identifier(name) = expr {
            names.push(lower(name));
        }
        ControlFlow::<()>::Continue(())
    });
    names.into_iter()
}

impl VisitorMut for Namer<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        let ordered_by: HashSet<_> = names_in(&query.order_by).collect();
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
