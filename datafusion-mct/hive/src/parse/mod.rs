//! Parses the statements that are ours, by recursive descent.
//!
//! This file has the small steps that all of them share. A `take` method consumes what it names if
//! that comes next, and says whether it did. An `expect` method fails if it doesn't.

mod alter;
mod create_table;
mod insert;
pub(crate) mod lexer;
mod partition;
pub mod serdes;
mod statements;
mod types;

use datafusion::config::CatalogOptions;
use mct_common::error::{Error, Result, error, quoted};
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;

use self::lexer::{Kind, Lexer, Token};
pub use self::lexer::{offset_of, position};

/// A parser of one statement.
pub struct Parser<'a> {
    lexer: Lexer<'a>,
    current: &'a CatalogOptions,
    /// Remarks on what was accepted and has no effect.
    notices: Vec<String>,
}

impl<'a> Parser<'a> {
    /// `current` has the catalog and schema that names are resolved against.
    pub fn new(text: &'a str, current: &'a CatalogOptions) -> Self {
        Self {
            lexer: Lexer::for_statement(text, 0),
            current,
            notices: Vec::new(),
        }
    }

    /// Places an error at the next token.
    fn here(&self, error: Error) -> Error {
        error.at(position(self.lexer.text, self.lexer.peek().span.start))
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let token = self.lexer.peek();
        let found = match token.kind {
            Kind::End => "the end of the statement".into(),
            Kind::Unclosed => "a quote or comment that is never closed".into(),
            // It could be a secret.
            Kind::Text => "a string".into(),
            _ => quoted(token.raw),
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
        let found = self.at_symbol(symbol);
        if found {
            self.lexer.next();
        }
        found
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

    /// A name, bare or quoted, in lower case.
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
        let start = self.lexer.clone();
        let mut parts = Vec::new();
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
        let table = parts.pop().unwrap_or_default();
        let schema = parts
            .pop()
            .unwrap_or_else(|| self.current.default_schema.clone());
        let project = parts.pop();
        Ok(SchemaName::resolve(project.as_deref(), &schema, self.current).table(&table))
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
        if self.lexer.escapes {
            return Ok(token.unquoted());
        }
        let quote = &token.raw[..1];
        let inner = &token.raw[1..token.raw.len() - 1];
        Ok(inner.replace(&quote.repeat(2), quote))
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
        match self.lexer.peek().raw.parse() {
            Ok(number) if range.contains(&number) => {
                self.lexer.next();
                Ok(number)
            }
            _ => self.expected(&format!("{what} from {} to {}", range.start(), range.end())),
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

    /// `(key = value, ..)`. DataFusion's OPTIONS has no `=`.
    fn pairs(&mut self) -> Result<Vec<(String, String)>> {
        self.list(|parser| {
            let key = parser.value()?;
            parser.take_symbol('=');
            Ok((key, parser.value()?))
        })
    }

    fn properties(&mut self) -> Result<Properties> {
        let mut properties = Properties::default();
        for (key, value) in self.pairs()? {
            properties.set(key.trim(), value);
        }
        Ok(properties)
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.take("COMMENT").then(|| self.string()).transpose()
    }
}
