//! DataFusion's `generate_series` and `range` take timestamps only in nanoseconds.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, lit};

#[derive(Debug)]
struct OfAnyUnit(Arc<dyn TableFunctionImpl>);

pub(super) fn take_any_unit(state: &mut SessionState) {
    for name in ["generate_series", "range"] {
        if let Some(stock) = state
            .table_functions()
            .get(name)
            .map(|stock| Arc::clone(stock.function()))
        {
            state.register_udtf(name, Arc::new(OfAnyUnit(stock)));
        }
    }
}

impl TableFunctionImpl for OfAnyUnit {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let in_nanos = |arg: &Expr| match arg.as_literal().map(|value| (value, value.data_type())) {
            Some((time, DataType::Timestamp(_, zone))) => time
                .cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))
                .map(lit),
            _ => Ok(arg.clone()),
        };
        let exprs: Vec<_> = args.exprs().iter().map(in_nanos).collect::<Result<_>>()?;
        self.0
            .call_with_args(TableFunctionArgs::new(&exprs, args.session()))
    }
}
