//! Predicts from the syntax tree what DataFusion will call the items of a select list.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Select, SelectItem, TableFactor, Visit, Visitor,
};

pub(super) fn lower(name: &Ident) -> String {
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
pub(super) struct Label {
    pub name: String,
    /// The table that the item names, if it is a qualified column.
    table: Option<String>,
    pub kind: LabelKind,
}

/// Where a label comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LabelKind {
    Column,
    /// A cast is called as the column that it casts.
    Cast,
    Alias,
    /// Any other expression is called by its text.
    Text,
}

impl Label {
    fn unqualified(name: String, kind: LabelKind) -> Self {
        Self {
            name,
            table: None,
            kind,
        }
    }

    pub fn of_expr(expr: &Expr) -> Self {
        match expr {
            Expr::Nested(inner) => Self::of_expr(inner),
            Expr::Identifier(name) => Self::unqualified(normalized(name), LabelKind::Column),
            Expr::CompoundIdentifier(names) if let [.., table, name] = &names[..] => Self {
                name: normalized(name),
                table: Some(lower(table)),
                kind: LabelKind::Column,
            },
            Expr::Cast { expr, .. } => {
                let mut label = Self::of_expr(expr);
                if label.kind == LabelKind::Column {
                    label.kind = LabelKind::Cast;
                }
                label
            }
            other => {
                let text = other.to_string();
                // Case matters within a string.
                let has_string = text.contains('\'');
                let name = if has_string {
                    text
                } else {
                    text.to_lowercase()
                };
                Self::unqualified(name, LabelKind::Text)
            }
        }
    }

    /// Whether DataFusion would refuse a list that has both.
    pub fn repeats(&self, other: &Self) -> bool {
        let kinds = [self.kind, other.kind];
        let is_cast_and_alias =
            kinds.contains(&LabelKind::Cast) && kinds.contains(&LabelKind::Alias);
        let tables_differ =
            self.table.is_some() && other.table.is_some() && self.table != other.table;
        self.name == other.name && !tables_differ && !is_cast_and_alias
    }
}

/// What the tables of a FROM are called. That tells a table's column from a struct's field.
#[derive(Default)]
pub(super) struct Relations(HashSet<String>);

impl Relations {
    pub fn of(select: &Select) -> Self {
        let mut relations = Self::default();
        _ = select.from.visit(&mut relations);
        relations
    }

    /// The `a` of an item `s.a`, where `s` is a struct.
    pub fn field_of(&self, item: &SelectItem) -> Option<Ident> {
        let SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) = item else {
            return None;
        };
        let [.., parent, field] = &names[..] else {
            return None;
        };
        (!self.0.contains(&lower(parent))).then(|| field.clone())
    }

    /// `None` for a `*`.
    pub fn label(&self, item: &SelectItem) -> Option<Label> {
        match item {
            _ if self.field_of(item).is_some() => {
                let path = item.to_string().to_lowercase();
                Some(Label::unqualified(path, LabelKind::Text))
            }
            SelectItem::ExprWithAlias { alias, .. } => {
                Some(Label::unqualified(normalized(alias), LabelKind::Alias))
            }
            SelectItem::UnnamedExpr(expr) => Some(Label::of_expr(expr)),
            _ => None,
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
        if let Some(name) = alias.as_ref().map(|alias| &alias.name).or(name) {
            self.0.insert(lower(name));
        }
        ControlFlow::Continue(())
    }
}
