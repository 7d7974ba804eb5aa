//! DataFusion runs SIMILAR TO as a search for a regular expression.
//!
//! In the standard the whole string must match, `%` and `_` are the wildcards, and `.` is a dot.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    Expr, Operator, ScalarUDF, Volatility, binary_expr, cast, create_udf, lit,
};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::scalar_patch::of_arrays;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, match_whole_string),
    Hook::Functions(|| vec![Arc::clone(&TO_REGEX)]),
];

const DEFAULT_ESCAPE: char = '\\';

/// `mct_similar_regex(pattern, escape)`. A constant pattern is translated once, by the optimizer.
static TO_REGEX: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Arc::new(create_udf(
        "mct_similar_regex",
        vec![DataType::Utf8, DataType::Utf8],
        DataType::Utf8,
        Volatility::Immutable,
        Arc::new(|args| of_arrays(args, translate_all)),
    ))
});

fn match_whole_string(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let Expr::SimilarTo(test) = expr else {
        return Ok(Transformed::no(expr));
    };
    let operator = match (test.negated, test.case_insensitive) {
        (false, false) => Operator::RegexMatch,
        (false, true) => Operator::RegexIMatch,
        (true, false) => Operator::RegexNotMatch,
        (true, true) => Operator::RegexNotIMatch,
    };
    let escape = test.escape_char.unwrap_or(DEFAULT_ESCAPE).to_string();
    let regex = TO_REGEX.call(vec![cast(*test.pattern, DataType::Utf8), lit(escape)]);
    Ok(Transformed::yes(binary_expr(*test.expr, operator, regex)))
}

fn translate_all(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let patterns = arrays[0].as_string::<i32>().iter();
    let regexes = patterns
        .zip(arrays[1].as_string::<i32>())
        .map(|(pattern, escape)| {
            let escape = escape.and_then(|escape| escape.chars().next());
            pattern
                .map(|pattern| translate(pattern, escape))
                .transpose()
        });
    Ok(Arc::new(regexes.collect::<Result<StringArray>>()?))
}

fn translate(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = String::from("(?s)^(?:");
    // More than one where a set holds a class, as in `[[:digit:]]`.
    let mut open_brackets = 0_usize;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                // As in Postgres, `\d` is still a digit.
                Some(letter) if letter.is_ascii_alphabetic() => regex.extend(['\\', letter]),
                Some(plain) => push_plain(&mut regex, plain),
                None => {
                    return exec_err!("the pattern of SIMILAR TO ends with its escape character");
                }
            },
            '[' => {
                open_brackets += 1;
                regex.push('[');
            }
            ']' if open_brackets > 0 => {
                open_brackets -= 1;
                regex.push(']');
            }
            // In a set, `&&` and `~~` would be operators.
            '\\' | '&' | '~' => push_plain(&mut regex, character),
            _ if open_brackets > 0 => regex.push(character),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '.' | '^' | '$' => push_plain(&mut regex, character),
            _ => regex.push(character),
        }
    }
    regex.push_str(")$");
    Ok(regex)
}

fn push_plain(regex: &mut String, character: char) {
    regex.push_str(&format!("\\x{{{:x}}}", u32::from(character)));
}
