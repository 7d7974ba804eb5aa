//! Runs the guards that mend a syntax tree, because its plan would no longer show the fault.
//!
//! Only a statement that we parse can be mended so. `SessionContext::sql` parses its own.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Join, ObjectNamePart, Query, Select, SetExpr, TableAlias,
    TableAliasColumnDef, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};

use super::hooks::{Hook, all_hooks};

/// Mends each expression and query of a tree, after its parts. Once the tree has been planned, the
/// plan must go through [`finish_planning`](super::finish_planning).
pub fn mend_syntax(tree: &mut impl VisitMut) -> Result<()> {
    let is_for_syntax = |hook: &Hook| matches!(hook, Hook::SqlExpr(_) | Hook::SqlQuery(_));
    let mut mender = Mender(all_hooks().filter(is_for_syntax).collect());
    tree.visit(&mut mender).break_value().map_or(Ok(()), Err)
}

struct Mender(Vec<Hook>);

impl VisitorMut for Mender {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        for hook in &self.0 {
            if let Hook::SqlExpr(mend) = hook {
                mend(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        for hook in &self.0 {
            if let Hook::SqlQuery(mend) = hook
                && let Err(error) = mend(query)
            {
                return ControlFlow::Break(error);
            }
        }
        ControlFlow::Continue(())
    }
}

/// The SELECTs that a query's set operations join, apart from those in parentheses.
pub(super) fn selects_of(body: &mut SetExpr) -> Vec<&mut Select> {
    let mut selects = Vec::new();
    let mut rest = vec![body];
    while let Some(body) = rest.pop() {
        match body {
            SetExpr::Select(select) => selects.push(&mut **select),
            SetExpr::SetOperation { left, right, .. } => rest.extend([&mut **left, &mut **right]),
            _ => {}
        }
    }
    selects
}

/// A name as DataFusion compares it.
pub(super) fn normalized(name: &Ident) -> String {
    match name.quote_style {
        Some(_) => name.value.clone(),
        None => name.value.to_lowercase(),
    }
}

pub(super) fn alias(name: &str, columns: Vec<TableAliasColumnDef>) -> TableAlias {
    TableAlias {
        explicit: true,
        name: Ident::with_quote('"', name),
        columns,
        at: None,
    }
}

/// Makes a table `(table joins) AS mark`. That is how a guard asks for its `Hook::Relation`.
pub(super) fn parenthesize(factor: &mut TableFactor, joins: Vec<Join>, mark: TableAlias) {
    let stand_in = TableFactor::TableFunction {
        expr: Expr::value(Value::Null),
        alias: None,
    };
    let relation = std::mem::replace(factor, stand_in);
    *factor = TableFactor::NestedJoin {
        table_with_joins: Box::new(TableWithJoins { relation, joins }),
        alias: Some(mark),
    };
}

/// Whether it calls a function by one of these names.
pub(super) fn is_call_of(function: &Function, names: &[&str]) -> bool {
    matches!(
        &function.name.0[..],
        [ObjectNamePart::Identifier(name)] if names.contains(&normalized(name).as_str())
    )
}

/// A call of a function, for a syntax tree.
pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// An operation in parentheses.
pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }))
}

pub(super) fn number(text: &str) -> Expr {
    Expr::value(Value::Number(text.to_owned(), false))
}

/// The text of a number without a sign.
pub(super) fn number_in(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(text, _) => Some(text),
            _ => None,
        },
        _ => None,
    }
}
