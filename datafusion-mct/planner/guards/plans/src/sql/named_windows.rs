//! DataFusion ignores the window that another builds on, as in `OVER (w ORDER BY id)`. And it knows
//! named windows only in the select list. Each is written out where it is used.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, SetExpr, VisitMut, WindowSpec,
    WindowType, visit_expressions_mut,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{normalized, selects_of};

pub const HOOKS: &[Hook] = &[Hook::SqlQuery(write_out)];

/// The query's subqueries have had their turn.
fn write_out(query: &mut Query) -> Result<()> {
    if let SetExpr::Select(select) = &*query.body {
        write_out_in(&mut query.order_by, &select.named_window)?;
    }
    for select in selects_of(&mut query.body) {
        let windows = &select.named_window;
        write_out_in(&mut select.projection, windows)?;
        write_out_in(&mut select.qualify, windows)?;
        write_out_in(&mut select.distinct, windows)?;
    }
    Ok(())
}

fn write_out_in(clause: &mut impl VisitMut, windows: &[NamedWindowDefinition]) -> Result<()> {
    let outcome = visit_expressions_mut(clause, |expr| {
        if let Expr::Function(call) = expr
            && let Some(window) = &mut call.over
        {
            let spec = match window {
                WindowType::NamedWindow(name) => find(name, windows),
                WindowType::WindowSpec(spec) if spec.window_name.is_some() => {
                    with_base(spec.clone(), windows)
                }
                WindowType::WindowSpec(_) => return ControlFlow::Continue(()),
            };
            match spec {
                Ok(spec) => *window = WindowType::WindowSpec(spec),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}

/// A window can build only on those that are defined before it, so there is no cycle.
fn find(name: &Ident, windows: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let is_named = |window: &NamedWindowDefinition| normalized(&window.0) == normalized(name);
    let Some(at) = windows.iter().position(is_named) else {
        return plan_err!("The window {name} is not defined");
    };
    match &windows[at].1 {
        NamedWindowExpr::NamedWindow(other) => find(other, &windows[..at]),
        NamedWindowExpr::WindowSpec(spec) => with_base(spec.clone(), &windows[..at]),
    }
}

fn with_base(spec: WindowSpec, windows: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &spec.window_name else {
        return Ok(spec);
    };
    let mut base = find(name, windows)?;
    if !spec.partition_by.is_empty() {
        if !base.partition_by.is_empty() {
            return plan_err!("The window {name} has a PARTITION BY already");
        }
        base.partition_by = spec.partition_by;
    }
    if !spec.order_by.is_empty() {
        if !base.order_by.is_empty() {
            return plan_err!("The window {name} has an ORDER BY already");
        }
        base.order_by = spec.order_by;
    }
    if spec.window_frame.is_some() {
        if base.window_frame.is_some() {
            return plan_err!("The window {name} has a frame already");
        }
        base.window_frame = spec.window_frame;
    }
    Ok(base)
}
