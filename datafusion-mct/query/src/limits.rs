//! Refuses a statement whose syntax tree would be too deep, before any tree is built of it.
//!
//! These limits protect the large stack on which statements are parsed and planned, so they are
//! the same on all threads.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use mct_common::error::{Result, error};

use super::tokens::{keyword, position};

/// Parentheses, subqueries and CASE inside one another.
const MAX_NESTING: usize = 100;
/// The parser counts up to four of its own levels for each of those.
pub(super) const MAX_PARSER_RECURSION: usize = 4 * MAX_NESTING;
/// Links in one chain of operators, which makes a tree as deep as the chain is long.
const MAX_LINKS: usize = 5000;
/// A join or a set operation counts as this many links.
const LINKS_OF_RELATION: usize = 5;
/// Adding up the links of all open levels is too slow to do at every token.
const TOKENS_BETWEEN_SUMS: usize = 16;

/// The links so far within one pair of brackets, or one CASE.
#[derive(Default)]
struct Level {
    of_relations: usize,
    /// Of the expression that is being read.
    of_expression: usize,
}

/// What a token does to the depth of the tree.
enum Role {
    Opens,
    Closes,
    LinksRelations,
    LinksOperands,
    StartsExpression,
    Operand,
}

fn role_of(token: &TokenWithSpan) -> Role {
    use Keyword as K;
    match keyword(Some(token)) {
        K::CASE => Role::Opens,
        K::END => Role::Closes,
        K::UNION | K::INTERSECT | K::EXCEPT | K::JOIN => Role::LinksRelations,
        K::WHEN | K::THEN | K::ELSE | K::SELECT | K::WHERE | K::HAVING => Role::StartsExpression,
        K::AND | K::OR | K::XOR | K::NOT | K::IS | K::IN => Role::LinksOperands,
        K::LIKE | K::ILIKE | K::BETWEEN | K::AT | K::DIV => Role::LinksOperands,
        _ => match token.token {
            Token::LParen | Token::LBracket | Token::LBrace => Role::Opens,
            Token::RParen | Token::RBracket | Token::RBrace => Role::Closes,
            Token::Comma => Role::StartsExpression,
            Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {
                Role::Operand
            }
            _ => Role::LinksOperands,
        },
    }
}

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::new();
    let mut current = Level::default();
    for (index, token) in tokens.iter().enumerate() {
        match role_of(token) {
            Role::Opens => {
                // Subscripts chain, as in `a[1][2]`.
                current.of_expression += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut current));
            }
            Role::Closes => current = outer.pop().unwrap_or(current),
            Role::LinksRelations => {
                current.of_relations += LINKS_OF_RELATION;
                current.of_expression = 0;
            }
            Role::LinksOperands => current.of_expression += 1,
            Role::StartsExpression => current.of_expression = 0,
            Role::Operand => {}
        }
        if outer.len() >= MAX_NESTING {
            let error = error!(
                Invalid,
                "the statement is nested more than {MAX_NESTING} levels deep"
            );
            return Err(error.at(position(token)));
        }
        let levels = outer.iter().chain([&current]);
        let links = levels.map(|level| level.of_relations + level.of_expression);
        if index % TOKENS_BETWEEN_SUMS == 0 && links.sum::<usize>() > MAX_LINKS {
            let error = error!(
                Invalid,
                "the statement chains more than {MAX_LINKS} operators, or {} joins or set operations. \
                 A long OR can be written with IN",
                MAX_LINKS / LINKS_OF_RELATION
            );
            return Err(error.at(position(token)));
        }
    }
    Ok(())
}
