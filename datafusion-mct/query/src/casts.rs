//! Casts to Hive's types, in the terms that DataFusion knows.

use datafusion::sql::sqlparser::ast::{
    Array, ArrayElemTypeDef, CastKind, DataType, Expr, TimezoneInfo, Value,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use mct_planner::guards::{CAST_LIKE, TO_TIMESTAMP, call};

use super::numbers::cast_of;
use super::timestamps::{MICROSECOND_DIGITS, MILLISECOND_DIGITS};
use super::tokens::keyword;

/// Rewrites a cast to DATETIME, BINARY, TIMESTAMP or MAP. Any other expression is left alone.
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
        DataType::Datetime(None) => {
            *data_type = DataType::Timestamp(Some(MILLISECOND_DIGITS), TimezoneInfo::None)
        }
        DataType::Binary(None) => *data_type = DataType::Bytea,
        DataType::Timestamp(
            precision @ None,
            TimezoneInfo::None | TimezoneInfo::WithoutTimeZone,
        ) => match &**expr {
            // A parameter takes its type from the cast.
            Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => {
                *precision = Some(MICROSECOND_DIGITS)
            }
            // `widen_literal` has left it in nanoseconds, because it has that many digits.
            Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)) => {}
            value => {
                *cast = call(
                    TO_TIMESTAMP,
                    [value.clone(), Expr::value(Value::Boolean(is_lenient))],
                )
            }
        },
        DataType::Map(key, value) if !is_lenient => {
            let example = call("map", [empty_list_of(key), empty_list_of(value)]);
            *cast = call(CAST_LIKE, [Expr::clone(expr), example]);
        }
        _ => {}
    }
}

fn empty_list_of(item: &DataType) -> Expr {
    let empty = Expr::Array(Array {
        elem: Vec::new(),
        named: false,
    });
    match item {
        // A table's maps hold `Utf8` and not `Utf8View`, which is what DataFusion's lookups expect.
        DataType::String(_) | DataType::Text | DataType::Varchar(_) | DataType::Char(_) => {
            let list_type = Value::SingleQuotedString("List(Utf8)".into());
            call("arrow_cast", [empty, Expr::value(list_type)])
        }
        _ => {
            let item = ArrayElemTypeDef::AngleBracket(Box::new(item.clone()));
            cast_of(empty, DataType::Array(item))
        }
    }
}

/// Spells `AS MAP<K,V>` as `AS MAP(K,V)`, which is how DataFusion's parser knows it.
pub(super) fn respell_maps(tokens: &mut Vec<TokenWithSpan>) {
    for at in (2..tokens.len()).rev() {
        let follows_as_map = keyword(tokens.get(at - 2)) == Keyword::AS
            && keyword(tokens.get(at - 1)) == Keyword::MAP;
        if !follows_as_map || tokens[at].token != Token::Lt {
            continue;
        }
        let Some(end) = closing_angle(tokens, at) else {
            continue;
        };
        // The tokenizer reads the end of `MAP<K,ARRAY<V>>` as one token.
        let closes_two = tokens[end].token == Token::ShiftRight;
        tokens[at].token = Token::LParen;
        tokens[end].token = Token::RParen;
        if closes_two {
            tokens.insert(end, TokenWithSpan::new(Token::Gt, tokens[end].span));
        }
    }
}

/// The index of the token that closes the `<` at `open`.
fn closing_angle(tokens: &[TokenWithSpan], open: usize) -> Option<usize> {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate().skip(open) {
        depth += match token.token {
            Token::Lt => 1,
            Token::Gt => -1,
            Token::ShiftRight => -2,
            _ => 0,
        };
        if depth == 0 {
            return Some(index);
        }
    }
    None
}
