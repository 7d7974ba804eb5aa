//! Parses the head of an INSERT, which is all that comes before its query.

use mct_common::error::Result;

use super::Parser;
use super::lexer::Kind;
use crate::command::InsertHead;

impl Parser<'_> {
    /// Parses the head of the INSERT that starts at an offset. A statement may have several.
    pub fn insert_head(mut self, at: usize) -> Result<InsertHead> {
        self.lexer.at = at;
        self.expect("INSERT")?;
        let overwrite = self.take("OVERWRITE");
        if !self.take("INTO") && !overwrite {
            return self.expected("INTO or OVERWRITE");
        }
        if self.lexer.peek().is("DIRECTORY") || self.lexer.peek().is("LOCAL") {
            return self
                .unsupported("INSERT OVERWRITE DIRECTORY (create a table on it, or use COPY)");
        }
        self.take("TABLE");
        let table = self.table_name()?;
        let mut partition = self.partition_spec()?;
        if self.lexer.peek().is("IF") {
            return self.unsupported("IF NOT EXISTS in an INSERT");
        }
        let mut columns = Vec::new();
        if self.at_column_list() {
            columns = self.list(Self::identifier)?;
            // PARTITION may stand on either side of the columns.
            partition.extend(self.partition_spec()?);
        }
        Ok(InsertHead {
            table,
            overwrite,
            partition,
            columns,
            query: self.query_start()?,
        })
    }

    /// A parenthesis here may also start the query.
    fn at_column_list(&self) -> bool {
        let mut ahead = self.lexer.clone();
        ahead.next().kind == Kind::Symbol('(') && !ahead.starts_query()
    }
}
