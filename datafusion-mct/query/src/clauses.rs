//! Clauses that DataFusion parses and then drops. Each is rewritten or refused.

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, OrderByKind, Query, Select, SelectItem, TableFactor,
};
use mct_common::error::{Result, bail};

fn refuse_if(is_present: bool, clause: &str) -> Result<()> {
    if is_present {
        bail!(Invalid, "{clause} is not supported");
    }
    Ok(())
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    let has_fill = match query.order_by.as_ref().map(|order| &order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter().any(|key| key.with_fill.is_some()),
        _ => false,
    };
    refuse_if(query.for_clause.is_some(), "FOR JSON, XML or BROWSE")?;
    refuse_if(query.settings.is_some(), "SETTINGS")?;
    refuse_if(query.format_clause.is_some(), "FORMAT")?;
    refuse_if(has_fill, "WITH FILL")
}

pub(super) fn rewrite_select(select: &mut Select) -> Result<()> {
    // DISTRIBUTE BY only steers Hive's reducers, and changes no row.
    select.distribute_by.clear();
    if select.into.is_some() {
        bail!(
            Invalid,
            "SELECT INTO is not supported. Write CREATE TABLE .. AS SELECT"
        );
    }
    rewrite_group_by(&mut select.group_by)?;
    refuse_if(select.prewhere.is_some(), "PREWHERE")?;
    refuse_if(!select.connect_by.is_empty(), "CONNECT BY")?;
    refuse_if(select.exclude.is_some(), "EXCLUDE after a select list")?;
    refuse_if(
        select.value_table_mode.is_some(),
        "SELECT AS VALUE or AS STRUCT",
    )?;
    for item in &select.projection {
        if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item {
            refuse_if(options.opt_ilike.is_some(), "ILIKE after *")?;
        }
    }
    Ok(())
}

/// Turns Hive's `GROUP BY a, b WITH ROLLUP` into `GROUP BY ROLLUP (a, b)`, and its kin likewise.
fn rewrite_group_by(group_by: &mut GroupByExpr) -> Result<()> {
    if let GroupByExpr::Expressions(keys, modifiers) = group_by {
        let each_alone = || keys.iter().map(|key| vec![key.clone()]).collect();
        let sets = match &modifiers[..] {
            [GroupByWithModifier::Rollup] => Some(Expr::Rollup(each_alone())),
            [GroupByWithModifier::Cube] => Some(Expr::Cube(each_alone())),
            [GroupByWithModifier::GroupingSets(sets)] => Some(sets.clone()),
            _ => None,
        };
        if let Some(sets) = sets {
            *keys = vec![sets];
            modifiers.clear();
        }
    }
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
    refuse_if(!modifiers.is_empty(), "this modifier of GROUP BY")
}

pub(super) fn check_relation(factor: &TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table {
            sample,
            partitions,
            with_ordinality,
            json_path,
            ..
        } => {
            refuse_if(sample.is_some(), "TABLESAMPLE")?;
            refuse_if(
                !partitions.is_empty(),
                "PARTITION after a table's name, in place of WHERE,",
            )?;
            refuse_if(*with_ordinality, "WITH ORDINALITY")?;
            refuse_if(json_path.is_some(), "a path after a table's name")
        }
        TableFactor::Derived { sample, .. } => refuse_if(sample.is_some(), "TABLESAMPLE"),
        TableFactor::Function {
            with_ordinality, ..
        } => refuse_if(*with_ordinality, "WITH ORDINALITY"),
        _ => Ok(()),
    }
}
