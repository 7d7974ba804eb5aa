//! Parses CREATE TABLE, with its clauses in any order.

use mct_common::error::{Result, bail};
use mct_common::properties::Properties;
use mct_formats::options::StoredAs;

use super::lexer::Kind;
use super::{Parser, serdes};
use crate::command::{CreateTable, TableClauses};
use crate::options::options_as_properties;

/// What the clauses say of the format, before they are weighed together.
#[derive(Default)]
struct Storage {
    serde: Option<StoredAs>,
    stored_as: Option<StoredAs>,
    delimited: bool,
}

impl Parser<'_> {
    pub(super) fn create_table(&mut self, external: bool, temporary: bool) -> Result<CreateTable> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.table_name()?);
        let definition = TableClauses {
            columns: Vec::new(),
            partition_columns: Vec::new(),
            comment: None,
            stored_as: StoredAs::Textfile,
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
        if self.at_symbol('(') {
            create.definition.columns = self.list(Self::column)?;
        }
        let (mut storage, mut seen) = (Storage::default(), Vec::new());
        while !self.at_end() && create.query.is_none() {
            let start = self.lexer.clone();
            let clause = self.clause(&mut create, &mut storage)?;
            if seen.contains(&clause) {
                self.lexer = start;
                return self.expected(&format!("{clause} only once"));
            }
            seen.push(clause);
        }
        let table = &mut create.definition;
        table.stored_as = match (storage.serde, storage.stored_as) {
            (Some(serde), None) => serde,
            (Some(serde), Some(stored_as))
                if serde == stored_as
                    || (stored_as == StoredAs::Textfile && !is_columnar(serde)) =>
            {
                serde
            }
            (Some(StoredAs::OpenCsv), Some(StoredAs::Csv)) => StoredAs::OpenCsv,
            // Older Hive prints its default SerDe, or ROW FORMAT DELIMITED, beside a format that has no use for one.
            (Some(StoredAs::Textfile), Some(stored_as)) if is_columnar(stored_as) => stored_as,
            (Some(serde), Some(stored_as)) => {
                bail!(
                    Invalid,
                    "the SerDe reads {}, but the table is stored as {}",
                    serde.name(),
                    stored_as.name()
                )
            }
            (None, Some(stored_as)) => stored_as,
            (None, None) if storage.delimited || table.location.is_some() => StoredAs::Textfile,
            (None, None) => StoredAs::Parquet,
        };
        match (external, &table.location) {
            (true, None) => return self.expected("LOCATION, which an external table needs"),
            (_, Some(_)) if temporary => bail!(
                Invalid,
                "a temporary table lives in memory, and takes no LOCATION"
            ),
            (_, Some(_)) if create.query.is_some() => bail!(
                Invalid,
                "CREATE TABLE AS keeps its data in the warehouse. To fill a LOCATION, create the table and then INSERT"
            ),
            (false, Some(_)) => self.notices.push(format!(
                "{} has a LOCATION, so it is external: DROP TABLE will leave its files",
                create.name
            )),
            _ => {}
        }
        if create.like.is_some()
            && (storage.serde.is_some() || storage.stored_as.is_some() || storage.delimited)
        {
            bail!(
                Invalid,
                "CREATE TABLE LIKE takes the other table's format, so it can't be given one"
            );
        }
        create.notices = std::mem::take(&mut self.notices);
        Ok(create)
    }

    /// Parses one clause and returns its name.
    fn clause(&mut self, create: &mut CreateTable, storage: &mut Storage) -> Result<&'static str> {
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
        let Some(clause) = CLAUSES.into_iter().find(|clause| self.take(clause)) else {
            return match ["LIFECYCLE", "USING", "WITH"]
                .iter()
                .find(|keyword| self.lexer.peek().is(keyword))
            {
                Some(&"WITH") => {
                    self.unsupported("WITH ORDER, or any WITH but WITH SERDEPROPERTIES,")
                }
                Some(keyword) => self.unsupported(keyword),
                None => self.expected(
                    "PARTITIONED BY, ROW FORMAT, STORED AS, LOCATION, TBLPROPERTIES or AS",
                ),
            };
        };
        let table = &mut create.definition;
        match clause {
            "COMMENT" => table.comment = Some(self.string()?),
            "PARTITIONED BY" => {
                self.list(|parser| {
                    let name = parser.identifier()?;
                    if parser.at_symbol(',') || parser.at_symbol(')') {
                        create.key_names.push(name);
                    } else {
                        table.partition_columns.push(parser.typed_column(&name, 0)?);
                    }
                    Ok(())
                })?;
            }
            // Buckets change no row that is read. Their count is kept so that writes, which would break them, are refused.
            "CLUSTERED BY" => {
                self.skip_parentheses()?;
                if self.take("SORTED BY") {
                    self.skip_parentheses()?;
                }
                self.expect("INTO")?;
                table.properties.set(
                    "bucket_count",
                    self.number("a number of buckets", 1..=u32::MAX)?
                        .to_string(),
                );
                self.expect("BUCKETS")?;
            }
            "SKEWED BY" => {
                self.skip_parentheses()?;
                self.expect("ON")?;
                self.skip_parentheses()?;
                self.take("STORED AS DIRECTORIES");
            }
            "ROW FORMAT SERDE" | "STORED BY" => storage.serde = Some(self.known(serdes::of_class)?),
            "ROW FORMAT DELIMITED" => {
                storage.delimited = true;
                let parts = [
                    ("FIELDS TERMINATED BY", "field.delim"),
                    ("ESCAPED BY", "escape.delim"),
                    ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
                    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
                    ("LINES TERMINATED BY", "line.delim"),
                    ("NULL DEFINED AS", "serialization.null.format"),
                ];
                while let Some((_, key)) = parts.iter().find(|(keywords, _)| self.take(keywords)) {
                    table.serde_properties.set(*key, self.string()?);
                }
            }
            "WITH SERDEPROPERTIES" => table.serde_properties.extend(&self.properties()?),
            "STORED AS" if self.take("INPUTFORMAT") => {
                storage.stored_as = Some(self.known(serdes::of_input_format)?);
                self.expect("OUTPUTFORMAT")?;
                self.string()?;
            }
            "STORED AS" => storage.stored_as = Some(self.known(StoredAs::from_keyword)?),
            "LOCATION" => table.location = Some(self.string()?),
            "TBLPROPERTIES" => table.properties.extend(&self.properties()?),
            "OPTIONS" => table.properties.extend(&options_as_properties(
                self.pairs()?
                    .iter()
                    .map(|(key, value)| (key.as_str(), value.as_str())),
            )?),
            "LIKE" => create.like = Some(self.table_name()?),
            _ => create.query = Some(self.query_start()?),
        }
        Ok(clause)
    }

    pub(super) fn query_start(&self) -> Result<usize> {
        if self.lexer.starts_query() {
            Ok(self.lexer.peek().span.start)
        } else {
            self.expected("a query")
        }
    }

    /// Looks up the format that the next word or string names.
    fn known(&mut self, look_up: fn(&str) -> Result<StoredAs>) -> Result<StoredAs> {
        let token = self.lexer.peek();
        let name = match token.kind {
            Kind::Word => token.raw.into(),
            Kind::Backticked | Kind::Text => token.unquoted(),
            _ => return self.expected("a format"),
        };
        let format = look_up(&name).map_err(|error| self.here(error))?;
        self.lexer.next();
        Ok(format)
    }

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

fn is_columnar(format: StoredAs) -> bool {
    matches!(format, StoredAs::Parquet | StoredAs::Orc)
}
