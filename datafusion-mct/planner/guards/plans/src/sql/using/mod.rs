//! The key of USING or NATURAL is one column, which comes from whichever side has the row.
//!
//! DataFusion takes a bare `k` from the left side, and that of `*` from the table whose name sorts
//! first. So it is NULL wherever an outer join pads that side.
//!
//! Each such join is marked in the syntax tree, and `join.rs` plans it.

mod join;
mod names;
mod refusal;

use std::collections::HashMap;

use datafusion::common::{JoinType, Result};
use datafusion::sql::sqlparser::ast::{
    GroupByExpr, Ident, Join, JoinConstraint, JoinOperator, Query, Select, TableAlias, TableFactor,
    TableWithJoins,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{alias, normalized, parenthesize, selects_of};

use self::names::{Mentions, qualify, qualify_aggregated};

pub const HOOKS: &[Hook] = &[
    Hook::SqlQuery(mark_joins),
    Hook::Relation(join::plan_marked),
    Hook::AfterPlanning(join::remove_name_sets),
    Hook::BeforeCoercion {
        name: "mct_using",
        rewrite: |plan, _| refusal::check(plan),
    },
];

/// A marked join's alias is this and a number. That is the table of its merged keys, and sorts
/// before any bare name. The alias lists, as its columns, the names that the query mentions.
const MARK: &str = "(join ";

/// The type and keys of a join that we plan.
fn keyed(join: &Join) -> Option<(JoinType, &JoinConstraint)> {
    use JoinOperator::{FullOuter, Inner, Left, LeftOuter, Right, RightOuter};
    // Only DataFusion can give these the columns to their left.
    if let TableFactor::Derived { lateral: true, .. }
    | TableFactor::Function { lateral: true, .. }
    | TableFactor::UNNEST { .. } = join.relation
    {
        return None;
    }
    let (join_type, keys) = match &join.join_operator {
        JoinOperator::Join(keys) | Inner(keys) => (JoinType::Inner, keys),
        Left(keys) | LeftOuter(keys) => (JoinType::Left, keys),
        Right(keys) | RightOuter(keys) => (JoinType::Right, keys),
        FullOuter(keys) => (JoinType::Full, keys),
        _ => return None,
    };
    matches!(keys, JoinConstraint::Using(_) | JoinConstraint::Natural).then_some((join_type, keys))
}

fn has_keyed_join(tables: &TableWithJoins) -> bool {
    let is_in_parentheses = |factor: &TableFactor| matches!(factor, TableFactor::NestedJoin { table_with_joins, .. } if has_keyed_join(table_with_joins));
    is_in_parentheses(&tables.relation)
        || tables
            .joins
            .iter()
            .any(|join| keyed(join).is_some() || is_in_parentheses(&join.relation))
}

fn mark_joins(query: &mut Query) -> Result<()> {
    let selects = selects_of(&mut query.body);
    if !selects
        .iter()
        .flat_map(|select| &select.from)
        .any(has_keyed_join)
    {
        return Ok(());
    }
    let mut marker = Marker {
        mentions: Mentions::of(query),
        tables: HashMap::new(),
        has_natural: false,
        last_pads_left: false,
        count: 0,
    };
    for select in selects_of(&mut query.body) {
        marker.mark_select(select);
    }
    // Bare names have been qualified since they were counted.
    let columns = Mentions::of(query).into_columns();
    for select in selects_of(&mut query.body) {
        for tables in &mut select.from {
            each_mark(tables, &mut |mark| mark.columns = columns.clone());
        }
    }
    Ok(())
}

fn each_mark(tables: &mut TableWithJoins, change: &mut impl FnMut(&mut TableAlias)) {
    let joined = tables.joins.iter_mut().map(|join| &mut join.relation);
    for factor in joined.chain([&mut tables.relation]) {
        if let TableFactor::NestedJoin {
            table_with_joins,
            alias,
        } = factor
        {
            each_mark(table_with_joins, change);
            alias
                .iter_mut()
                .filter(|alias| alias.name.value.starts_with(MARK))
                .for_each(&mut *change);
        }
    }
}

struct Marker {
    mentions: Mentions,
    /// For each key that will have several columns, the table of its latest merged one.
    tables: HashMap<String, Ident>,
    /// The keys of such a join are not known until it is planned.
    has_natural: bool,
    /// Whether the latest join with keys is RIGHT or FULL.
    last_pads_left: bool,
    /// How many aliases have been made.
    count: usize,
}

impl Marker {
    fn mark_select(&mut self, select: &mut Select) {
        self.tables.clear();
        self.has_natural = false;
        select.from.iter_mut().for_each(|tables| self.mark(tables));
        // DataFusion takes a name with several columns for an outer query's, and refuses it in a WHERE.
        qualify(&mut select.selection, &self.tables);
        // With groups, a bare key may stand for the left side's own, unless that can be padded.
        let has_groups =
            !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        if !has_groups || self.last_pads_left {
            qualify(&mut select.projection, &self.tables);
            qualify(&mut select.qualify, &self.tables);
        }
        qualify_aggregated(&mut select.projection, &self.tables);
        qualify_aggregated(&mut select.having, &self.tables);
        qualify_aggregated(&mut select.qualify, &self.tables);
    }

    /// Puts each such join in parentheses with all that is to its left, and gives that the mark.
    fn mark(&mut self, tables: &mut TableWithJoins) {
        if !has_keyed_join(tables) {
            return;
        }
        self.prepare(&mut tables.relation);
        for mut join in std::mem::take(&mut tables.joins) {
            self.prepare(&mut join.relation);
            let Some((join_type, keys)) = keyed(&join) else {
                qualify(&mut join.join_operator, &self.tables);
                tables.joins.push(join);
                continue;
            };
            self.count += 1;
            let mark = alias(&format!("{MARK}{})", self.count), Vec::new());
            self.last_pads_left = matches!(join_type, JoinType::Right | JoinType::Full);
            self.note_keys(keys, &mark.name);
            tables.joins.push(join);
            parenthesize(
                &mut tables.relation,
                std::mem::take(&mut tables.joins),
                mark,
            );
        }
    }

    fn note_keys(&mut self, keys: &JoinConstraint, table: &Ident) {
        let (JoinConstraint::Using(names), false) = (keys, self.has_natural) else {
            self.has_natural = true;
            self.tables.clear();
            return;
        };
        for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
            let name = normalized(name);
            if self.mentions.may_qualify(&name) {
                self.tables.insert(name, table.clone());
            }
        }
    }

    fn prepare(&mut self, factor: &mut TableFactor) {
        match factor {
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let outside = self.tables.clone();
                self.mark(table_with_joins);
                // The user's own alias hides the tables within.
                if alias.is_some() {
                    self.tables = outside;
                }
            }
            // Two keys can't both be without a table.
            TableFactor::Derived {
                alias: name @ None, ..
            } => {
                self.count += 1;
                *name = Some(alias(&format!("subquery{}", self.count), Vec::new()));
            }
            _ => {}
        }
    }
}
