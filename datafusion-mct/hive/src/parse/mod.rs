//! Parses the statements that are ours.

mod create_table;
pub mod lexer;
pub mod serdes;
mod statements;
mod types;

use datafusion::config::CatalogOptions;
use mct_common::error::{Error, Result, error, quoted};
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;

use self::lexer::{Kind, Lexer, Token, position};
use super::command::{PartitionSpec, PartitionValue};

pub struct Parser<'a> {
    lexer: Lexer<'a>,
    current: &'a CatalogOptions,
    notices: Vec<String>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, current: &'a CatalogOptions) -> Self {
        let mut lexer = Lexer::new(text, false);
        lexer.escapes = lexer.starts_ddl();
        Self {
            lexer,
            current,
            notices: Vec::new(),
        }
    }

    /// Places an error at the next token.
    fn here(&self, error: Error) -> Error {
        error.at(position(self.lexer.text, self.lexer.peek().span.start))
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.lexer.peek() {
            Token {
                kind: Kind::End, ..
            } => "the end of the statement".into(),
            Token {
                kind: Kind::Unclosed,
                ..
            } => "a quote or comment that is never closed".into(),
            // It could be a secret.
            Token {
                kind: Kind::Text, ..
            } => "a string".into(),
            token => quoted(token.raw),
        };
        Err(self.here(error!(Invalid, "expected {what}, found {found}")))
    }

    fn unsupported<T>(&self, what: &str) -> Result<T> {
        Err(self.here(error!(Invalid, "{what} is not supported")))
    }

    /// Takes all the keywords, or none.
    fn take(&mut self, keywords: &str) -> bool {
        let mut ahead = self.lexer.clone();
        let found = keywords.split(' ').all(|keyword| ahead.next().is(keyword));
        if found {
            self.lexer = ahead;
        }
        found
    }

    fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.take(keywords))
    }

    fn expect(&mut self, keywords: &str) -> Result<()> {
        if self.take(keywords) {
            Ok(())
        } else {
            self.expected(keywords)
        }
    }

    fn at_symbol(&self, symbol: char) -> bool {
        self.lexer.peek().kind == Kind::Symbol(symbol)
    }

    fn take_symbol(&mut self, symbol: char) -> bool {
        self.at_symbol(symbol) && self.lexer.next().kind != Kind::End
    }

    fn expect_symbol(&mut self, symbol: char) -> Result<()> {
        if self.take_symbol(symbol) {
            Ok(())
        } else {
            self.expected(&format!("'{symbol}'"))
        }
    }

    fn at_end(&self) -> bool {
        self.lexer.peek().kind == Kind::End
    }

    fn expect_end(&self) -> Result<()> {
        if self.at_end() {
            Ok(())
        } else {
            self.expected("the end of the statement")
        }
    }

    fn identifier(&mut self) -> Result<String> {
        let token = self.lexer.peek();
        let name = match token.kind {
            Kind::Word => token.raw.to_lowercase(),
            Kind::Backticked | Kind::Text
                if token.raw.len() > 2 && token.raw.starts_with(['`', '"']) =>
            {
                token.unquoted().to_lowercase()
            }
            _ => return self.expected("a name"),
        };
        self.lexer.next();
        Ok(name)
    }

    /// Up to `most` names joined by dots. Hive prints `db.table` within one pair of backticks.
    fn dotted(&mut self, most: usize) -> Result<Vec<String>> {
        let (start, mut parts) = (self.lexer.clone(), Vec::new());
        loop {
            let splits = self.lexer.peek().kind == Kind::Backticked;
            parts.extend(
                self.identifier()?
                    .split(|c| splits && c == '.')
                    .map(String::from),
            );
            if parts.len() > most {
                self.lexer = start;
                return self.expected(&format!("a name of at most {most} parts"));
            }
            if !self.take_symbol('.') {
                return Ok(parts);
            }
        }
    }

    fn table_name(&mut self) -> Result<TableName> {
        let mut parts = self.dotted(3)?;
        let (table, schema, project) = (parts.pop().unwrap_or_default(), parts.pop(), parts.pop());
        Ok(SchemaName::resolve(
            project.as_deref(),
            schema.as_deref().unwrap_or(&self.current.default_schema),
            self.current,
        )
        .table(&table))
    }

    fn schema_name(&mut self) -> Result<SchemaName> {
        let mut parts = self.dotted(2)?;
        let schema = parts.pop().unwrap_or_default();
        Ok(SchemaName::resolve(
            parts.pop().as_deref(),
            &schema,
            self.current,
        ))
    }

    fn string(&mut self) -> Result<String> {
        let token = self.lexer.peek();
        if token.kind != Kind::Text || !token.raw.starts_with(['\'', '"']) {
            return self.expected("a string in quotes");
        }
        self.lexer.next();
        Ok(if self.lexer.escapes {
            token.unquoted()
        } else {
            token.raw[1..token.raw.len() - 1].replace(&token.raw[..1].repeat(2), &token.raw[..1])
        })
    }

    /// A string, or a bare word or number with no space in it.
    fn value(&mut self) -> Result<String> {
        let is_bare =
            |token: &Token<'_>| matches!(token.kind, Kind::Word | Kind::Symbol('.' | '-' | '+'));
        if !is_bare(&self.lexer.peek()) {
            return self.string();
        }
        let start = self.lexer.next().span.start;
        while is_bare(&self.lexer.peek()) && self.lexer.peek().span.start == self.lexer.at {
            self.lexer.next();
        }
        Ok(self.lexer.text[start..self.lexer.at].into())
    }

    fn number(&mut self, what: &str, range: std::ops::RangeInclusive<u32>) -> Result<u32> {
        match self
            .lexer
            .peek()
            .raw
            .parse()
            .ok()
            .filter(|number| range.contains(number))
        {
            Some(number) => {
                self.lexer.next();
                Ok(number)
            }
            None => self.expected(&format!("{what} from {} to {}", range.start(), range.end())),
        }
    }

    /// `(item, ..)`, which may be empty or end with a comma.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_symbol('(')?;
        let mut items = Vec::new();
        while !self.take_symbol(')') {
            items.push(item(self)?);
            if !self.take_symbol(',') && !self.at_symbol(')') {
                return self.expected("',' or ')'");
            }
        }
        Ok(items)
    }

    fn pairs(&mut self) -> Result<Vec<(String, String)>> {
        self.list(|parser| {
            let key = parser.value()?;
            parser.take_symbol('=');
            Ok((key, parser.value()?))
        })
    }

    fn properties(&mut self) -> Result<Properties> {
        let mut properties = Properties::default();
        self.pairs()?
            .into_iter()
            .for_each(|(key, value)| properties.set(key.trim(), value));
        Ok(properties)
    }

    /// Empty if there is no PARTITION here.
    fn partition_spec(&mut self) -> Result<PartitionSpec> {
        if !self.take("PARTITION") {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let key = parser.identifier()?;
            Ok((
                key,
                if parser.take_symbol('=') {
                    parser.partition_value()?
                } else {
                    PartitionValue::Dynamic
                },
            ))
        })
    }

    fn partition_value(&mut self) -> Result<PartitionValue> {
        let start = self.lexer.clone();
        let is_whole = |parser: &Self| parser.at_symbol(',') || parser.at_symbol(')');
        if self.take("NULL") && is_whole(self) {
            return Ok(PartitionValue::Null);
        }
        self.lexer = start.clone();
        self.take_any(&["DATE", "TIMESTAMP", "DATETIME"]);
        let is_quoted = self.lexer.peek().kind == Kind::Text;
        if let Ok(text) = self.value()
            && is_whole(self)
            && (is_quoted || is_bare_literal(&text))
        {
            return Ok(PartitionValue::Text(text));
        }
        self.lexer = start.clone();
        let mut depth = 0;
        while depth > 0 || !is_whole(self) {
            match self.lexer.next().kind {
                Kind::Symbol('(' | '[') => depth += 1,
                Kind::Symbol(')' | ']') => depth -= 1,
                Kind::End => return self.expected("')'"),
                _ => {}
            }
        }
        let text = self.lexer.text[start.at..self.lexer.at].trim();
        if is_digits_with(text, &['-', '.', '/']) {
            self.lexer = start;
            return self.expected("a date in quotes, or a division with spaces around its /");
        }
        Ok(PartitionValue::Expression(text.into()))
    }
}

/// A number, whose leading zeros a STRING key keeps, or a period such as `2024-01`, which is no subtraction.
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
