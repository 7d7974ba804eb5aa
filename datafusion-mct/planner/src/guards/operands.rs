//! Mends the types of operands that DataFusion would bring to a common type with a loss.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{decimal_operands, time_operands};

#[derive(Debug)]
pub(super) struct OperandTypes;

impl FunctionRewrite for OperandTypes {
    fn name(&self) -> &str {
        "mct_operand_types"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        if let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) = &mut expr
        {
            let changed = time_operands::share_unit_with_date(left, right, schema);
            return Ok(Transformed::new_transformed(expr, changed));
        }
        let is_case = matches!(expr, Expr::Case(_));
        let (mut compared, mut chosen) = operands(&mut expr);
        let changes = [
            time_operands::see_finer_digits(&mut compared, schema),
            time_operands::share_unit(&mut compared, schema)?,
            decimal_operands::compare_exactly(&mut compared, schema),
            // A function's type is already in the plan's schema, and must stay.
            is_case && time_operands::share_unit(&mut chosen, schema)?,
            decimal_operands::choose_exactly(&mut chosen, schema),
        ];
        Ok(Transformed::new_transformed(expr, changes.contains(&true)))
    }
}

/// The operands that an expression compares with each other.
pub(super) fn compared_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    operands(expr).0
}

/// Those that are compared with each other, and those of which one is the result.
fn operands(expr: &mut Expr) -> (Vec<&mut Expr>, Vec<&mut Expr>) {
    use Operator as O;
    match expr {
        Expr::BinaryExpr(binary)
            if matches!(
                binary.op,
                O::Eq
                    | O::NotEq
                    | O::Lt
                    | O::LtEq
                    | O::Gt
                    | O::GtEq
                    | O::IsDistinctFrom
                    | O::IsNotDistinctFrom
            ) =>
        {
            (vec![&mut binary.left, &mut binary.right], Vec::new())
        }
        Expr::Between(between) => (
            vec![&mut between.expr, &mut between.low, &mut between.high],
            Vec::new(),
        ),
        Expr::InList(list) => (
            std::iter::once(&mut *list.expr)
                .chain(&mut list.list)
                .collect(),
            Vec::new(),
        ),
        Expr::Case(case) => {
            let (mut compared, mut chosen): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            compared.extend(case.expr.as_deref_mut());
            chosen.extend(case.else_expr.as_deref_mut());
            (compared, chosen)
        }
        Expr::ScalarFunction(call)
            if matches!(
                call.name(),
                "coalesce" | "nvl" | "nullif" | "greatest" | "least"
            ) =>
        {
            (Vec::new(), call.args.iter_mut().collect())
        }
        _ => Default::default(),
    }
}
