//! Window functions whose names say whether they ignore NULLs, and whether they are reversed.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::{
    ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    Expr, LimitEffect, PartitionEvaluator, ReversedUDWF, Signature, WindowFunctionDefinition,
    WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use itertools::iproduct;
use mct_guard_core::hooks::ExprContext;

/// DataFusion's functions that have modes.
fn stock_functions() -> [Arc<WindowUDF>; 5] {
    [
        lag_udwf(),
        lead_udwf(),
        first_value_udwf(),
        last_value_udwf(),
        nth_value_udwf(),
    ]
}

pub(super) fn functions() -> Vec<Arc<WindowUDF>> {
    iproduct!(stock_functions(), [false, true], [false, true])
        .map(|(stock, ignores_nulls, is_reversed)| {
            let mode = Mode {
                ignores_nulls,
                is_reversed,
            };
            InMode::function(stock, mode)
        })
        .collect()
}

pub(super) fn name_the_mode(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::WindowUDF(function) = &call.fun
        && stock_functions().contains(function)
    {
        let mode = Mode {
            ignores_nulls: call.params.null_treatment == Some(NullTreatment::IgnoreNulls),
            is_reversed: false,
        };
        call.fun = InMode::function(Arc::clone(function), mode).into();
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Mode {
    ignores_nulls: bool,
    is_reversed: bool,
}

/// DataFusion's function in one mode, whatever the plan around it says.
#[derive(Debug, PartialEq, Eq, Hash)]
struct InMode {
    name: String,
    stock: Arc<WindowUDF>,
    mode: Mode,
}

impl InMode {
    fn function(stock: Arc<WindowUDF>, mode: Mode) -> Arc<WindowUDF> {
        let mut name = format!("mct_{}", stock.name());
        if mode.ignores_nulls {
            name.push_str("_ignore_nulls");
        }
        if mode.is_reversed {
            name.push_str("_reversed");
        }
        Arc::new(WindowUDF::from(Self { name, stock, mode }))
    }
}

impl WindowUDFImpl for InMode {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn field(&self, args: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        self.stock.field(args)
    }

    fn expressions(&self, args: ExpressionArgs<'_>) -> Vec<Arc<dyn PhysicalExpr>> {
        self.stock.expressions(args)
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs<'_>,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        self.stock
            .partition_evaluator_factory(PartitionEvaluatorArgs::new(
                args.input_exprs(),
                args.input_fields(),
                self.mode.is_reversed,
                self.mode.ignores_nulls,
            ))
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        let ReversedUDWF::Reversed(stock) = self.stock.reverse_expr() else {
            return ReversedUDWF::NotSupported;
        };
        let mode = Mode {
            is_reversed: !self.mode.is_reversed,
            ..self.mode
        };
        ReversedUDWF::Reversed(Self::function(stock, mode))
    }

    /// How far the function reads past a LIMIT. DataFusion's answer is for the plain mode.
    fn limit_effect(&self, args: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        if self.mode.is_reversed || self.mode.ignores_nulls {
            return LimitEffect::Unknown;
        }
        self.stock.inner().limit_effect(args)
    }
}
