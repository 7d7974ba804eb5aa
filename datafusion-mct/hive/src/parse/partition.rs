//! Parses a PARTITION clause.

use mct_common::error::Result;

use super::Parser;
use super::lexer::Kind;
use crate::command::{PartitionSpec, PartitionValue};

impl Parser<'_> {
    /// Empty if there is no PARTITION here.
    pub(super) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        if !self.take("PARTITION") {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let key = parser.identifier()?;
            let value = if parser.take_symbol('=') {
                parser.partition_value()?
            } else {
                PartitionValue::Dynamic
            };
            Ok((key, value))
        })
    }

    fn at_end_of_item(&self) -> bool {
        self.at_symbol(',') || self.at_symbol(')')
    }

    /// Tries NULL, then a literal, and then any expression.
    fn partition_value(&mut self) -> Result<PartitionValue> {
        let start = self.lexer.clone();
        if self.take("NULL") && self.at_end_of_item() {
            return Ok(PartitionValue::Null);
        }
        self.lexer = start.clone();
        self.take_any(&["DATE", "TIMESTAMP", "DATETIME"]);
        let is_quoted = self.lexer.peek().kind == Kind::Text;
        if let Ok(text) = self.value()
            && self.at_end_of_item()
            && (is_quoted || is_bare_literal(&text))
        {
            return Ok(PartitionValue::Text(text));
        }
        self.lexer = start;
        self.partition_expression()
    }

    /// Takes the text up to the item's end, which DataFusion will parse.
    fn partition_expression(&mut self) -> Result<PartitionValue> {
        let start = self.lexer.clone();
        let mut depth = 0;
        while depth > 0 || !self.at_end_of_item() {
            match self.lexer.next().kind {
                Kind::Symbol('(' | '[') => depth += 1,
                Kind::Symbol(')' | ']') => depth -= 1,
                Kind::End => return self.expected("')'"),
                _ => {}
            }
        }
        let text = self.lexer.text[start.at..self.lexer.at].trim();
        // `2024/01/31` would be a division.
        if is_digits_with(text, &['-', '.', '/']) {
            self.lexer = start;
            return self.expected("a date in quotes, or a division with spaces around its /");
        }
        Ok(PartitionValue::Expression(text.into()))
    }
}

/// A number, whose leading zeros a STRING key keeps, or a period such as `2024-01`, which is no
/// subtraction.
fn is_bare_literal(text: &str) -> bool {
    let is_number = text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit());
    is_number || is_digits_with(text, &['-', '.'])
}

fn is_digits_with(text: &str, marks: &[char]) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text
            .chars()
            .all(|c| c.is_ascii_digit() || marks.contains(&c))
}
