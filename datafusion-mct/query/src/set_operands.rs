//! In an expression, the parser takes `((SELECT ..) UNION (SELECT ..))` for a value in parentheses.
//! And it takes the list of `IN ((SELECT ..), 1)` for a subquery.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::keyword;

/// Respells each such subquery as `(SELECT * FROM ((SELECT ..) UNION (SELECT ..)))`.
pub(super) fn respell_set_operands(tokens: &mut Vec<TokenWithSpan>) {
    for open in (1..tokens.len()).rev() {
        if tokens[open].token == Token::LParen
            && expects_value(&tokens[..open])
            && let Some(first_end) = closing(tokens, open + 1)
            && is_set_operator(tokens.get(first_end + 1))
            && let Some(close) = closing(tokens, open)
        {
            let start = [
                Token::make_keyword("SELECT"),
                Token::Mul,
                Token::make_keyword("FROM"),
                Token::LParen,
            ];
            let span = tokens[open].span;
            tokens.insert(close, tokens[close].clone());
            tokens.splice(
                open + 1..open + 1,
                start.map(|token| TokenWithSpan::new(token, span)),
            );
        }
    }
}

/// Puts a subquery that starts a list in a `coalesce`, which is optimized away.
pub(super) fn respell_first_items(tokens: &mut Vec<TokenWithSpan>) {
    for first in (2..tokens.len()).rev() {
        if keyword(tokens.get(first - 2)) == Keyword::IN
            && tokens[first - 1].token == Token::LParen
            && starts_query(&tokens[first..])
            && let Some(end) = closing(tokens, first)
            && tokens
                .get(end + 1)
                .is_some_and(|next| !matches!(next.token, Token::RParen | Token::Word(_)))
        {
            let span = tokens[first].span;
            let start = [Token::make_word("coalesce", None), Token::LParen];
            tokens.insert(end + 1, tokens[end].clone());
            tokens.splice(
                first..first,
                start.map(|token| TokenWithSpan::new(token, span)),
            );
        }
    }
}

fn starts_query(tokens: &[TokenWithSpan]) -> bool {
    let first_word = tokens.iter().find(|token| token.token != Token::LParen);
    matches!(keyword(first_word), Keyword::SELECT | Keyword::WITH)
}

/// Whether some tokens end in SELECT or a comparison, which may have ANY, SOME or ALL.
fn expects_value(mut before: &[TokenWithSpan]) -> bool {
    use Token::{Eq, Gt, GtEq, Lt, LtEq, Neq};
    match keyword(before.last()) {
        Keyword::SELECT => return true,
        Keyword::ANY | Keyword::SOME | Keyword::ALL => before = &before[..before.len() - 1],
        _ => {}
    }
    before
        .last()
        .is_some_and(|last| matches!(last.token, Eq | Neq | Lt | LtEq | Gt | GtEq))
}

fn is_set_operator(token: Option<&TokenWithSpan>) -> bool {
    matches!(
        keyword(token),
        Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT
    )
}

/// Where the parenthesis at an index is closed. `None` if there is none, or it stays open.
fn closing(tokens: &[TokenWithSpan], open: usize) -> Option<usize> {
    if tokens.get(open)?.token != Token::LParen {
        return None;
    }
    let mut depth = 0_usize;
    let length = tokens[open..].iter().position(|token| {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    length.map(|length| open + length)
}
