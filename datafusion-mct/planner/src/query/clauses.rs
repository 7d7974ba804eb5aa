//! Clauses that DataFusion parses and then drops. Each is rewritten or refused.

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, OrderByKind, Query, Select, SelectItem, TableFactor,
};
use mct_common::error::{Result, bail};

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => bail!(Invalid, "{clause} is not supported"),
        None => Ok(()),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    let fills = |kind: &OrderByKind| matches!(kind, OrderByKind::Expressions(keys) if keys.iter().any(|key| key.with_fill.is_some()));
    refuse([
        (query.for_clause.is_some(), "FOR JSON, XML or BROWSE"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (
            query
                .order_by
                .as_ref()
                .is_some_and(|order| fills(&order.kind)),
            "WITH FILL",
        ),
    ])
}

pub(super) fn rewrite_select(select: &mut Select) -> Result<()> {
    // It only steers Hive's reducers, and decides no row.
    select.distribute_by.clear();
    if select.into.is_some() {
        bail!(
            Invalid,
            "SELECT INTO is not supported. Write CREATE TABLE .. AS SELECT"
        );
    }
    let mut has_modifier =
        matches!(&select.group_by, GroupByExpr::All(modifiers) if !modifiers.is_empty());
    if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
        let each_alone = || keys.iter().map(|key| vec![key.clone()]).collect();
        let sets = match &modifiers[..] {
            [GroupByWithModifier::Rollup] => Some(Expr::Rollup(each_alone())),
            [GroupByWithModifier::Cube] => Some(Expr::Cube(each_alone())),
            [GroupByWithModifier::GroupingSets(sets)] => Some(sets.clone()),
            _ => None,
        };
        if let Some(sets) = sets {
            (*keys, *modifiers) = (vec![sets], Vec::new());
        }
        has_modifier = !modifiers.is_empty();
    }
    let filters_names = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if options.opt_ilike.is_some());
    refuse([
        (has_modifier, "this modifier of GROUP BY"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (select.exclude.is_some(), "EXCLUDE after a select list"),
        (
            select.value_table_mode.is_some(),
            "SELECT AS VALUE or AS STRUCT",
        ),
        (select.projection.iter().any(filters_names), "ILIKE after *"),
    ])
}

pub(super) fn check_relation(factor: &TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table {
            sample,
            partitions,
            with_ordinality,
            json_path,
            ..
        } => refuse([
            (sample.is_some(), "TABLESAMPLE"),
            (
                !partitions.is_empty(),
                "PARTITION after a table's name, in place of WHERE,",
            ),
            (*with_ordinality, "WITH ORDINALITY"),
            (json_path.is_some(), "a path after a table's name"),
        ]),
        TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
        TableFactor::Function {
            with_ordinality, ..
        } => refuse([(*with_ordinality, "WITH ORDINALITY")]),
        _ => Ok(()),
    }
}
