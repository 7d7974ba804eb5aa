//! Casts to Hive's types, in the terms that DataFusion knows.

use datafusion::sql::sqlparser::ast::{
    Array, ArrayElemTypeDef, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, TimezoneInfo, Value,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::numbers::cast_of;
use super::syntax::keyword;
use crate::guards::{CAST_LIKE, TO_TIMESTAMP};

pub(super) fn rewrite_cast(cast: &mut Expr) {
    let Expr::Cast {
        kind,
        expr,
        data_type,
        format: None,
        ..
    } = cast
    else {
        return;
    };
    let is_lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
    match data_type {
        DataType::Datetime(None) => *data_type = DataType::Timestamp(Some(3), TimezoneInfo::None),
        DataType::Binary(None) => *data_type = DataType::Bytea,
        DataType::Timestamp(
            precision @ None,
            TimezoneInfo::None | TimezoneInfo::WithoutTimeZone,
        ) => match &**expr {
            // A parameter takes its type from the cast.
            Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => {
                *precision = Some(6)
            }
            // Its digits have settled its unit.
            Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)) => {}
            value => {
                *cast = call(
                    TO_TIMESTAMP,
                    [value.clone(), Expr::value(Value::Boolean(is_lenient))],
                )
            }
        },
        DataType::Map(key, value) if !is_lenient => {
            let no_items = |item: &DataType| match item {
                // As in a table's maps, which DataFusion's lookups expect.
                DataType::String(_) | DataType::Text | DataType::Varchar(_) | DataType::Char(_) => {
                    call(
                        "arrow_cast",
                        [
                            empty_list(),
                            Expr::value(Value::SingleQuotedString("List(Utf8)".into())),
                        ],
                    )
                }
                _ => cast_of(
                    empty_list(),
                    DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(item.clone()))),
                ),
            };
            *cast = call(
                CAST_LIKE,
                [
                    Expr::clone(expr),
                    call("map", [no_items(key), no_items(value)]),
                ],
            );
        }
        _ => {}
    }
}

fn empty_list() -> Expr {
    Expr::Array(Array {
        elem: Vec::new(),
        named: false,
    })
}

fn call(name: &str, arguments: [Expr; 2]) -> Expr {
    let args = arguments
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .into();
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

/// Spells `AS MAP<K,V>` as `AS MAP(K,V)`, which is how DataFusion's parser knows it.
pub(super) fn respell_maps(tokens: &mut Vec<TokenWithSpan>) {
    for at in (2..tokens.len()).rev() {
        let words = (keyword(tokens.get(at - 2)), keyword(tokens.get(at - 1)));
        if words != (Keyword::AS, Keyword::MAP) || tokens[at].token != Token::Lt {
            continue;
        }
        let mut depth = 0;
        let closes = |token: &TokenWithSpan| {
            depth += match token.token {
                Token::Lt => 1,
                Token::Gt => -1,
                Token::ShiftRight => -2,
                _ => 0,
            };
            depth == 0
        };
        let Some(end) = tokens[at..]
            .iter()
            .position(closes)
            .map(|length| at + length)
        else {
            continue;
        };
        tokens[at].token = Token::LParen;
        if std::mem::replace(&mut tokens[end].token, Token::RParen) == Token::ShiftRight {
            tokens.insert(end, TokenWithSpan::new(Token::Gt, tokens[end].span));
        }
    }
}
