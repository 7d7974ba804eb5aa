//! Parses columns and their types.

use mct_common::error::{Result, error};
use mct_common::types::{Column, ColumnType, MAX_TYPE_DEPTH};

use super::Parser;

impl Parser<'_> {
    pub(super) fn column(&mut self) -> Result<Column> {
        if self.lexer.peek().is("CONSTRAINT")
            || self.clone_ahead().take_any(&["PRIMARY KEY", "FOREIGN KEY"])
        {
            return self.unsupported("a constraint");
        }
        let name = self.identifier()?;
        self.typed_column(&name, 0)
    }

    fn clone_ahead(&self) -> Self {
        Self {
            lexer: self.lexer.clone(),
            current: self.current,
            notices: Vec::new(),
        }
    }

    pub(super) fn typed_column(&mut self, name: &str, depth: usize) -> Result<Column> {
        let mut column = Column::new(name, self.column_type(depth)?);
        loop {
            if self.take("COMMENT") {
                column.comment = Some(self.string()?);
            } else if self.take("NOT NULL") {
                self.notices.push(format!(
                    "NOT NULL on {name} is not enforced: a file may hold NULL in any column"
                ));
            } else if self.lexer.peek().is("DEFAULT") {
                return self.unsupported("a column's DEFAULT");
            } else if !self.take("NULL") {
                return Ok(column);
            }
        }
    }

    fn column_type(&mut self, depth: usize) -> Result<ColumnType> {
        use ColumnType as T;
        if depth > MAX_TYPE_DEPTH {
            return Err(self.here(error!(
                Invalid,
                "the type is nested more than {MAX_TYPE_DEPTH} levels deep"
            )));
        }
        let start = self.lexer.clone();
        Ok(match self.lexer.next().raw.to_uppercase().as_str() {
            "BOOLEAN" | "BOOL" => T::Boolean,
            "TINYINT" | "BYTE" => T::Tinyint,
            "SMALLINT" | "SHORT" => T::Smallint,
            "INT" | "INTEGER" => T::Int,
            "BIGINT" | "LONG" => T::Bigint,
            "FLOAT" | "REAL" => T::Float,
            "DOUBLE" => {
                self.take("PRECISION");
                T::Double
            }
            "DECIMAL" | "NUMERIC" | "DEC" if self.take_symbol('(') => {
                let precision = self.number("a precision", 1..=38)?;
                let scale = if self.take_symbol(',') {
                    self.number("a scale", 0..=precision)?
                } else {
                    0
                };
                self.expect_symbol(')')?;
                T::Decimal(precision as u8, scale as i8)
            }
            "DECIMAL" | "NUMERIC" | "DEC" => T::Decimal(10, 0),
            "STRING" | "TEXT" | "JSON" => T::String,
            "VARCHAR" => self
                .argument("a length", 1..=u32::MAX)?
                .map_or(T::String, T::Varchar),
            "CHAR" => self
                .argument("a length", 1..=u32::MAX)?
                .map_or(T::String, T::Char),
            "BINARY" | "BYTEA" => T::Binary,
            "DATE" => T::Date,
            "DATETIME" => T::Datetime,
            "TIMESTAMP" | "TIMESTAMP_NTZ" => {
                let digits = self.argument("a precision", 0..=9)?;
                if self.lexer.peek().is("WITH") {
                    return self.unsupported(
                        "a timestamp with a time zone (TIMESTAMP reads such files as UTC)",
                    );
                }
                self.take("WITHOUT TIME ZONE");
                match digits {
                    Some(0..=3) => T::Datetime,
                    Some(7..) => T::TimestampNanos,
                    _ => T::Timestamp,
                }
            }
            "ARRAY" => {
                self.angled(|parser| Ok(T::Array(Box::new(parser.column_type(depth + 1)?))))?
            }
            "MAP" => self.angled(|parser| {
                let key = parser.column_type(depth + 1)?;
                parser.expect_symbol(',')?;
                Ok(T::Map(
                    Box::new(key),
                    Box::new(parser.column_type(depth + 1)?),
                ))
            })?,
            "STRUCT" => self.angled(|parser| {
                let mut members = Vec::new();
                while members.is_empty() || parser.take_symbol(',') {
                    let name = parser.identifier()?;
                    parser.take_symbol(':');
                    members.push(parser.typed_column(&name, depth + 1)?);
                }
                Ok(T::Struct(members))
            })?,
            other => {
                self.lexer = start;
                return if other == "UNIONTYPE" {
                    self.unsupported(other)
                } else {
                    self.expected("a type such as BIGINT, DOUBLE, STRING or TIMESTAMP")
                };
            }
        })
    }

    fn argument(
        &mut self,
        what: &str,
        range: std::ops::RangeInclusive<u32>,
    ) -> Result<Option<u32>> {
        if !self.take_symbol('(') {
            return Ok(None);
        }
        let number = self.number(what, range)?;
        self.expect_symbol(')').map(|()| Some(number))
    }

    fn angled(
        &mut self,
        inside: impl FnOnce(&mut Self) -> Result<ColumnType>,
    ) -> Result<ColumnType> {
        self.expect_symbol('<')?;
        let kind = inside(self)?;
        self.expect_symbol('>').map(|()| kind)
    }
}
