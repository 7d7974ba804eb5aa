//! IN, ANY and ALL have three values, but DataFusion's joins mostly know two, so NOT IN keeps rows
//! that it shouldn't.
//!
//! `x op ANY (S)` is true if some row of S matches. If none does, it is NULL if any comparison was,
//! and else false.
//! The others are that, or its negation.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, ExprSchema, Result, ScalarValue};
use datafusion::functions_aggregate::min_max::max;
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit, when,
};

use super::correlation::{check_reach, is_correlated, is_simple};
use super::scalars::first_column;
use super::totals::{Total, is_total};
use super::{Outer, negated_if, subquery};

/// `value operator ANY (rows)`, or its negation.
pub(super) struct Membership {
    value: Expr,
    operator: Operator,
    rows: Arc<LogicalPlan>,
    is_negated: bool,
    /// Whether it was written as an IN with no NOT.
    is_in: bool,
}

/// Whether any comparison is true, and whether any is NULL. Neither is ever NULL itself.
struct Parts {
    any_match: Expr,
    any_null: Expr,
}

impl Membership {
    /// `None` if the expression is no IN, ANY or ALL of a subquery.
    pub fn of(expr: &Expr) -> Option<Self> {
        let (value, operator, rows, is_negated) = match expr {
            Expr::Not(inner) => {
                return Self::of(inner).map(|test| Self {
                    is_negated: !test.is_negated,
                    is_in: false,
                    ..test
                });
            }
            Expr::InSubquery(test) => (&test.expr, Operator::Eq, &test.subquery, test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.expr, test.op, &test.subquery, false),
                SetQuantifier::All => (&test.expr, test.op.negate()?, &test.subquery, true),
            },
            _ => return None,
        };
        let is_in = matches!(expr, Expr::InSubquery(_)) && !is_negated;
        Some(Self {
            value: Expr::clone(value),
            operator,
            rows: Arc::clone(&rows.subquery),
            is_negated,
            is_in,
        })
    }

    /// Whether DataFusion's semi join is right for it in a filter.
    pub fn is_plain_in(&self, outer: &Outer<'_>) -> Result<bool> {
        if !self.is_in || !self.value.any_column_refs() || self.value.contains_outer() {
            return Ok(false);
        }
        // Under an OR, DataFusion would select a column with no table twice, by two names.
        let first = self.rows.head_output_expr()?.unwrap_or_default();
        let name = self.rows.schema().field(0).name();
        if first.column_refs().contains(&Column::new_unqualified(name)) {
            return Ok(false);
        }
        if !is_correlated(&self.rows)? {
            return Ok(true);
        }
        check_reach(&self.rows, &outer.schema)?;
        Ok(!is_total(&self.rows)? && is_simple(&self.rows)?)
    }

    /// An expression that is true when the test is.
    pub fn as_condition(&self, outer: &Outer<'_>) -> Result<Expr> {
        let Parts {
            any_match,
            any_null,
        } = self.parts(outer)?;
        Ok(if self.is_negated {
            (!any_match).and(!any_null)
        } else {
            any_match
        })
    }

    /// An expression with the test's own value, NULL included.
    pub fn as_value(&self, outer: &Outer<'_>) -> Result<Expr> {
        let Parts {
            any_match,
            any_null,
        } = self.parts(outer)?;
        Ok(negated_if(
            self.is_negated,
            any_match.or(any_null.and(lit(ScalarValue::Boolean(None)))),
        ))
    }

    fn parts(&self, outer: &Outer<'_>) -> Result<Parts> {
        let value = outer.rewrite_value(self.value.clone())?.data;
        if is_correlated(&self.rows)?
            && let Some(total) = Total::of(&self.rows, outer)?
        {
            let comparison = binary_expr(value, self.operator, total.first());
            return Ok(Parts {
                any_match: total.exists().and(comparison.clone().is_true()),
                any_null: total.exists().and(comparison.is_null()),
            });
        }
        // The subquery may read the same table as its outer query, so its column gets a name of its
        // own.
        let name = outer.config.alias_generator().next("__member");
        let first = first_column(&self.rows);
        let may_be_null = first.nullable(self.rows.schema())? || value.nullable(&outer.schema)?;
        let rows =
            LogicalPlanBuilder::from(Arc::clone(&self.rows)).project([first.alias(&name)])?;
        let member = Expr::Column(Column::new_unqualified(name));
        let outer_value = as_outer_reference(value.clone(), outer)?;
        let any = |condition: Expr| outer.exists(rows.clone().filter(condition)?.build()?);

        let any_null = if !may_be_null {
            lit(false)
        } else if is_correlated(&self.rows)? {
            any(member.clone().is_null().or(outer_value.clone().is_null()))?
        } else {
            // `highest` is NULL for no rows, 2 if a member is NULL, and else 1. A NULL value needs
            // any row, so 1. Another value needs a NULL member, so 2. One pass answers for both.
            let level = |test: Expr, if_null: i32, if_not: i32| {
                when(test.is_null(), lit(if_null)).otherwise(lit(if_not))
            };
            let highest = rows
                .clone()
                .aggregate(Vec::<Expr>::new(), [max(level(member.clone(), 2, 1)?)])?
                .build()?;
            Expr::ScalarSubquery(subquery(highest))
                .gt_eq(level(value, 1, 2)?)
                .is_true()
        };
        Ok(Parts {
            any_match: any(binary_expr(outer_value, self.operator, member))?,
            any_null,
        })
    }
}

/// An expression of the outer query, as a subquery refers to it.
fn as_outer_reference(value: Expr, outer: &Outer<'_>) -> Result<Expr> {
    let refer = |expr| match expr {
        Expr::Column(column) => {
            let field = Arc::clone(outer.schema.field_from_column(&column)?);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
        }
        other => Ok(Transformed::no(other)),
    };
    value.transform_up(refer).data()
}
