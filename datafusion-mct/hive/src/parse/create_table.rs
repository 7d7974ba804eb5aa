//! Parses CREATE TABLE, with its clauses in any order.

use mct_common::error::{Result, bail};
use mct_common::properties::Properties;

use super::Parser;
use super::lexer::Kind;
use super::serdes::FormatClauses;
use crate::command::{CreateTable, TableClauses};
use crate::options::options_as_properties;

/// The keywords that start each clause.
const CLAUSES: [&str; 14] = [
    "COMMENT",
    "PARTITIONED BY",
    "CLUSTERED BY",
    "SKEWED BY",
    "ROW FORMAT SERDE",
    "ROW FORMAT DELIMITED",
    "WITH SERDEPROPERTIES",
    "STORED AS",
    "STORED BY",
    "LOCATION",
    "TBLPROPERTIES",
    "OPTIONS",
    "LIKE",
    "AS",
];

/// The parts of ROW FORMAT DELIMITED, each with the SerDe property that it sets.
const DELIMITED_PARTS: [(&str, &str); 6] = [
    ("FIELDS TERMINATED BY", "field.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", "serialization.null.format"),
];

impl Parser<'_> {
    /// Parses what follows `CREATE [TEMPORARY] [EXTERNAL] TABLE`.
    pub(super) fn create_table(&mut self, external: bool, temporary: bool) -> Result<CreateTable> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = self.table_name()?;
        let columns = if self.at_symbol('(') {
            self.list(Self::column)?
        } else {
            Vec::new()
        };
        let definition = TableClauses {
            columns,
            partition_columns: Vec::new(),
            comment: None,
            format: FormatClauses::default(),
            serde_properties: Properties::default(),
            location: None,
            properties: Properties::default(),
        };
        let mut create = CreateTable {
            name,
            definition,
            if_not_exists,
            temporary,
            key_names: Vec::new(),
            like: None,
            query: None,
            notices: Vec::new(),
        };
        self.table_clauses(&mut create)?;

        if create.definition.location.is_some() {
            if temporary {
                bail!(
                    Invalid,
                    "a temporary table lives in memory, and takes no LOCATION"
                );
            }
            if create.query.is_some() {
                bail!(
                    Invalid,
                    "CREATE TABLE AS keeps its data in the warehouse. To fill a LOCATION, create the table and then INSERT"
                );
            }
            if !external {
                self.notices.push(format!(
                    "{} has a LOCATION, so it is external: DROP TABLE will leave its files",
                    create.name
                ));
            }
        } else if external {
            return self.expected("LOCATION, which an external table needs");
        }
        if create.like.is_some() && !create.definition.format.is_empty() {
            bail!(
                Invalid,
                "CREATE TABLE LIKE takes the other table's format, so it can't be given one"
            );
        }
        create.notices = std::mem::take(&mut self.notices);
        Ok(create)
    }

    /// Parses clauses up to the end of the statement, or up to its query.
    fn table_clauses(&mut self, create: &mut CreateTable) -> Result<()> {
        let mut seen = Vec::new();
        while !self.at_end() && create.query.is_none() {
            let start = self.lexer.clone();
            let Some(clause) = CLAUSES.into_iter().find(|clause| self.take(clause)) else {
                return self.unknown_clause();
            };
            self.clause_body(clause, create)?;
            if seen.contains(&clause) {
                // The error points at the start of the clause.
                self.lexer = start;
                return self.expected(&format!("{clause} only once"));
            }
            seen.push(clause);
        }
        Ok(())
    }

    fn unknown_clause(&self) -> Result<()> {
        let token = self.lexer.peek();
        if token.is("WITH") {
            return self.unsupported("WITH ORDER, or any WITH but WITH SERDEPROPERTIES,");
        }
        match ["LIFECYCLE", "USING"]
            .into_iter()
            .find(|keyword| token.is(keyword))
        {
            Some(keyword) => self.unsupported(keyword),
            None => self
                .expected("PARTITIONED BY, ROW FORMAT, STORED AS, LOCATION, TBLPROPERTIES or AS"),
        }
    }

    /// Parses what follows the keywords of one of [`CLAUSES`].
    fn clause_body(&mut self, clause: &str, create: &mut CreateTable) -> Result<()> {
        let table = &mut create.definition;
        match clause {
            "COMMENT" => table.comment = Some(self.string()?),
            "PARTITIONED BY" => self.partitioned_by(create)?,
            // Buckets change no row that is read. Their count is kept so that writes, which would
            // break them, are refused.
            "CLUSTERED BY" => table
                .properties
                .set("bucket_count", self.bucket_count()?.to_string()),
            "SKEWED BY" => {
                self.skip_parentheses()?;
                self.expect("ON")?;
                self.skip_parentheses()?;
                self.take("STORED AS DIRECTORIES");
            }
            "ROW FORMAT SERDE" | "STORED BY" => table.format.serde = Some(self.format_name()?),
            "ROW FORMAT DELIMITED" => {
                table.format.is_delimited = true;
                while let Some((_, key)) = DELIMITED_PARTS
                    .iter()
                    .find(|(keywords, _)| self.take(keywords))
                {
                    table.serde_properties.set(*key, self.string()?);
                }
            }
            "WITH SERDEPROPERTIES" => table.serde_properties.extend(&self.properties()?),
            "STORED AS" => table.format.storage = Some(self.storage()?),
            "LOCATION" => table.location = Some(self.string()?),
            "TBLPROPERTIES" => table.properties.extend(&self.properties()?),
            "OPTIONS" => {
                let pairs = self.pairs()?;
                let options = pairs
                    .iter()
                    .map(|(key, value)| (key.as_str(), value.as_str()));
                table.properties.extend(&options_as_properties(options)?);
            }
            "LIKE" => create.like = Some(self.table_name()?),
            _ => create.query = Some(self.query_start()?),
        }
        Ok(())
    }

    /// Each key is a new column with its type, or the name of one of the table's columns.
    fn partitioned_by(&mut self, create: &mut CreateTable) -> Result<()> {
        self.list(|parser| {
            let name = parser.identifier()?;
            if parser.at_symbol(',') || parser.at_symbol(')') {
                create.key_names.push(name);
            } else {
                let column = parser.typed_column(&name, 0)?;
                create.definition.partition_columns.push(column);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Parses `(..) [SORTED BY (..)] INTO n BUCKETS`.
    fn bucket_count(&mut self) -> Result<u32> {
        self.skip_parentheses()?;
        if self.take("SORTED BY") {
            self.skip_parentheses()?;
        }
        self.expect("INTO")?;
        let count = self.number("a number of buckets", 1..=u32::MAX)?;
        self.expect("BUCKETS")?;
        Ok(count)
    }

    /// Where in the text the query starts that must come next.
    pub(super) fn query_start(&self) -> Result<usize> {
        if self.lexer.starts_query() {
            Ok(self.lexer.peek().span.start)
        } else {
            self.expected("a query")
        }
    }

    /// Passes over a pair of parentheses and all that is in them.
    fn skip_parentheses(&mut self) -> Result<()> {
        self.expect_symbol('(')?;
        let mut depth = 1;
        while depth > 0 {
            match self.lexer.next().kind {
                Kind::Symbol('(') => depth += 1,
                Kind::Symbol(')') => depth -= 1,
                Kind::End => return self.expected("')'"),
                _ => {}
            }
        }
        Ok(())
    }
}
