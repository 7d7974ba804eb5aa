//! Parses columns and their types.

use mct_common::error::{Result, error};
use mct_common::types::{Column, ColumnType, MAX_TYPE_DEPTH};

use super::Parser;

/// The most digits that a DECIMAL has.
const MAX_PRECISION: u32 = 38;
/// Hive's type for a DECIMAL with no arguments.
const DEFAULT_DECIMAL: ColumnType = ColumnType::Decimal(10, 0);

impl Parser<'_> {
    /// A column's name, type and comment.
    pub(super) fn column(&mut self) -> Result<Column> {
        if self.lexer.peek().is("CONSTRAINT")
            || self.look_ahead().take_any(&["PRIMARY KEY", "FOREIGN KEY"])
        {
            return self.unsupported("a constraint");
        }
        let name = self.identifier()?;
        self.typed_column(&name, 0)
    }

    /// A parser at the same place, which can be advanced and thrown away.
    fn look_ahead(&self) -> Self {
        Self {
            lexer: self.lexer.clone(),
            current: self.current,
            notices: Vec::new(),
        }
    }

    /// What follows a column's name. `depth` counts the nested types that it lies within.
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
            "DECIMAL" | "NUMERIC" | "DEC" => self.decimal()?,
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
            "TIMESTAMP" | "TIMESTAMP_NTZ" => self.timestamp()?,
            "TIMESTAMPTZ" | "TIMESTAMP_LTZ" => {
                let digits = self.argument("a precision", 0..=9)?;
                self.zoned_timestamp(digits)?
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

    /// What follows DECIMAL.
    fn decimal(&mut self) -> Result<ColumnType> {
        if !self.take_symbol('(') {
            return Ok(DEFAULT_DECIMAL);
        }
        let precision = self.number("a precision", 1..=MAX_PRECISION)?;
        let mut scale = 0;
        if self.take_symbol(',') {
            scale = self.number("a scale", 0..=precision)?;
        }
        self.expect_symbol(')')?;
        Ok(ColumnType::Decimal(precision as u8, scale as i8))
    }

    /// What follows TIMESTAMP. Its digits after the second choose milli-, micro- or nanoseconds.
    fn timestamp(&mut self) -> Result<ColumnType> {
        let digits = self.argument("a precision", 0..=9)?;
        if self.take_any(&["WITH TIME ZONE", "WITH LOCAL TIME ZONE"]) {
            return self.zoned_timestamp(digits);
        }
        self.take("WITHOUT TIME ZONE");
        Ok(match digits {
            Some(0..=3) => ColumnType::Datetime,
            None | Some(4..=6) => ColumnType::Timestamp,
            Some(7..) => ColumnType::TimestampNanos,
        })
    }

    fn zoned_timestamp(&mut self, digits: Option<u32>) -> Result<ColumnType> {
        match digits {
            Some(7..) => self.unsupported("a timestamp with both a time zone and nanoseconds"),
            _ => Ok(ColumnType::TimestampTz),
        }
    }

    /// A number in parentheses, if one is there.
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

    /// A type between `<` and `>`.
    fn angled(
        &mut self,
        inside: impl FnOnce(&mut Self) -> Result<ColumnType>,
    ) -> Result<ColumnType> {
        self.expect_symbol('<')?;
        let kind = inside(self)?;
        self.expect_symbol('>').map(|()| kind)
    }
}
