//! Reads and builds the parts of a syntax tree.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Join, ObjectNamePart, Query, Select, SetExpr, TableAlias,
    TableAliasColumnDef, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::aggregate_patch::is_aggregate_name;

/// The SELECTs that a query's set operations join, apart from those in parentheses.
pub fn selects_of(body: &mut SetExpr) -> Vec<&mut Select> {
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
pub fn normalized(name: &Ident) -> String {
    match name.quote_style {
        Some(_) => name.value.clone(),
        None => name.value.to_lowercase(),
    }
}

pub fn alias(name: &str, columns: Vec<TableAliasColumnDef>) -> TableAlias {
    TableAlias {
        explicit: true,
        name: Ident::with_quote('"', name),
        columns,
        at: None,
    }
}

/// Makes a table `(table joins) AS mark`. That is how a guard asks for its `Hook::Relation`.
pub fn parenthesize(factor: &mut TableFactor, joins: Vec<Join>, mark: TableAlias) {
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
pub fn is_call_of(function: &Function, names: &[&str]) -> bool {
    matches!(
        &function.name.0[..],
        [ObjectNamePart::Identifier(name)] if names.contains(&normalized(name).as_str())
    )
}

/// Whether it calls one of DataFusion's aggregates, over groups or a window.
pub fn is_aggregate_call(function: &Function) -> bool {
    matches!(
        &function.name.0[..],
        [ObjectNamePart::Identifier(name)] if is_aggregate_name(&normalized(name))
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
pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }))
}

pub fn number(text: &str) -> Expr {
    Expr::value(Value::Number(text.to_owned(), false))
}

/// The text of a number without a sign.
pub fn number_in(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(text, _) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// Makes a SELECT `SELECT * options FROM (the SELECT)`.
pub fn select_all_from(select: &mut Select, options: &str) -> Result<()> {
    let text = format!("SELECT * {options} FROM (SELECT 1)");
    let mut outer = Parser::new(&GenericDialect)
        .try_with_sql(&text)?
        .parse_select()?;
    std::mem::swap(select, &mut outer);
    if let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation {
        *subquery.body = SetExpr::Select(Box::new(outer));
    }
    Ok(())
}

/// Visits each expression of a clause after its operands, but none in its subqueries.
pub fn visit_own_expressions(clause: &mut impl VisitMut, visit: impl FnMut(&mut Expr)) {
    _ = clause.visit(&mut OwnExpressions { visit, depth: 0 });
}

struct OwnExpressions<F> {
    visit: F,
    /// How many subqueries are open.
    depth: usize,
}

impl<F: FnMut(&mut Expr)> VisitorMut for OwnExpressions<F> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if self.depth == 0 {
            (self.visit)(expr);
        }
        ControlFlow::Continue(())
    }
}
