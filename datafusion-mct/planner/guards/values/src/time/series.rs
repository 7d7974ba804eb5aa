//! DataFusion's `generate_series` and `range` take timestamps only in nanoseconds.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, lit};
use mct_guard_core::hooks::Hook;

pub const HOOKS: &[Hook] = &[Hook::Session(take_any_unit)];

/// One of those functions, with its arguments cast to nanoseconds.
#[derive(Debug)]
struct OfAnyUnit(Arc<dyn TableFunctionImpl>);

fn take_any_unit(state: &mut SessionState) {
    for name in ["generate_series", "range"] {
        let Some(registered) = state.table_functions().get(name) else {
            continue;
        };
        let function = Arc::clone(registered.function());
        if !(function.as_ref() as &dyn Any).is::<OfAnyUnit>() {
            state.register_udtf(name, Arc::new(OfAnyUnit(function)));
        }
    }
}

impl TableFunctionImpl for OfAnyUnit {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let in_nanos = |arg: &Expr| {
            if let Some(time) = arg.as_literal()
                && let DataType::Timestamp(_, zone) = time.data_type()
            {
                return time
                    .cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))
                    .map(lit);
            }
            Ok(arg.clone())
        };
        let exprs: Vec<_> = args.exprs().iter().map(in_nanos).collect::<Result<_>>()?;
        self.0
            .call_with_args(TableFunctionArgs::new(&exprs, args.session()))
    }
}
