//! Tells our statements from DataFusion's, and parses the short ones.

use mct_common::error::{Result, bail};
use mct_common::name::SchemaName;
use mct_common::properties::Properties;

use super::Parser;
use super::lexer::Kind;
use crate::command::{Alteration, Command, InsertHead};

impl Parser<'_> {
    pub fn command(mut self) -> Result<Command> {
        let command = match self.lexer.next().raw.to_uppercase().as_str() {
            "CREATE" => return self.create(),
            "DROP" => self.drop()?,
            "ALTER" if self.take_any(&["TABLE", "VIEW"]) => self.alter()?,
            "MSCK" => {
                self.take("REPAIR");
                self.expect("TABLE")?;
                let (name, partition) = (self.table_name()?, self.partition_spec()?);
                self.take_any(&["SYNC PARTITIONS", "ADD PARTITIONS", "DROP PARTITIONS"]);
                Command::Repair(name, partition)
            }
            "ANALYZE" => self.analyze()?,
            "USE" => {
                self.take_any(&["SCHEMA", "DATABASE"]);
                let mut parts = self.dotted(2)?;
                Command::Use {
                    schema: parts.pop().unwrap_or_default(),
                    project: parts.pop(),
                }
            }
            "SET" => return Ok(self.set()),
            "SHOW" => self.show()?,
            "DESCRIBE" | "DESC" if !self.lexer.starts_query() => {
                let formatted = self.take_any(&["FORMATTED", "EXTENDED"]);
                Command::Describe {
                    name: self.table_name()?,
                    formatted,
                }
            }
            "CALL" => return Ok(Command::Call),
            "START" | "BEGIN" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT"
            | "RELEASE" => {
                bail!(
                    Invalid,
                    "transactions are not supported: each statement commits by itself, and can't be undone"
                )
            }
            _ => Command::Other,
        };
        if !matches!(command, Command::Other) {
            self.expect_end()?;
        }
        Ok(command)
    }

    fn create(mut self) -> Result<Command> {
        let or_replace = self.take("OR REPLACE");
        let (temporary, external) = (self.take_any(&["TEMPORARY", "TEMP"]), self.take("EXTERNAL"));
        if self.lexer.peek().is("TRANSACTIONAL") {
            return self.unsupported("a transactional (ACID) table");
        }
        if self.lexer.peek().is("TABLE") && or_replace {
            return self.unsupported(
                "CREATE OR REPLACE TABLE (use DROP TABLE IF EXISTS, or INSERT OVERWRITE)",
            );
        }
        if self.take("TABLE") {
            return Ok(Command::CreateTable(Box::new(
                self.create_table(external, temporary)?,
            )));
        }
        if temporary && self.lexer.peek().is("VIEW") {
            return self.unsupported("a temporary view (use a CTE or a temporary table)");
        }
        if self.take("VIEW") {
            let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.table_name()?);
            let column = |parser: &mut Self| Ok((parser.identifier()?, parser.comment()?).0);
            let column_names = if self.at_symbol('(') {
                self.list(column)?
            } else {
                Vec::new()
            };
            let comment = self.comment()?;
            if self.take("TBLPROPERTIES") {
                self.properties()?;
            }
            self.expect("AS")?;
            return Ok(Command::CreateView {
                name,
                column_names,
                comment,
                query: self.query_start()?,
                if_not_exists,
                or_replace,
            });
        }
        if !self.take_any(&["SCHEMA", "DATABASE"]) {
            return if external {
                self.expected("TABLE")
            } else {
                Ok(Command::Other)
            };
        }
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.schema_name()?);
        self.comment()?;
        if self.lexer.peek().is("LOCATION") {
            return self.unsupported("a schema's own LOCATION");
        }
        if self.take("WITH DBPROPERTIES") {
            self.properties()?;
        }
        self.expect_end().map(|()| Command::CreateSchema {
            name,
            if_not_exists,
        })
    }

    fn comment(&mut self) -> Result<Option<String>> {
        self.take("COMMENT").then(|| self.string()).transpose()
    }

    fn drop(&mut self) -> Result<Command> {
        let is_view = self.take("VIEW");
        if is_view || self.take("TABLE") {
            let command = Command::Drop {
                if_exists: self.take("IF EXISTS"),
                name: self.table_name()?,
                is_view,
            };
            self.take("PURGE");
            return Ok(command);
        }
        if !self.take_any(&["SCHEMA", "DATABASE"]) {
            return Ok(Command::Other);
        }
        Ok(Command::DropSchema {
            if_exists: self.take("IF EXISTS"),
            name: self.schema_name()?,
            cascade: !self.take("RESTRICT") && self.take("CASCADE"),
        })
    }

    fn alter(&mut self) -> Result<Command> {
        let name = self.table_name()?;
        let alteration = if self.take("REFRESH METADATA") {
            return Ok(Command::Refresh(name, self.partition_spec()?));
        } else if self.take("RECOVER PARTITIONS") {
            return Ok(Command::Repair(name, Vec::new()));
        } else if self.take("RENAME TO") {
            let stays_in_schema = !self.lexer.text[self.lexer.at..].contains('.');
            let to = self.table_name()?;
            return Ok(Command::Rename {
                to: if stays_in_schema {
                    name.schema.table(&to.table)
                } else {
                    to
                },
                from: name,
            });
        } else if self.take("SET TBLPROPERTIES") {
            Alteration::SetProperties(self.properties()?)
        } else if self.take("SET SERDEPROPERTIES") {
            Alteration::SetSerdeProperties(self.properties()?)
        } else if self.take("SET COMMENT") {
            let mut properties = Properties::default();
            properties.set("comment", self.string()?);
            Alteration::SetProperties(properties)
        } else if self.take("UNSET TBLPROPERTIES") {
            self.take("IF EXISTS");
            Alteration::UnsetProperties(self.list(Self::value)?)
        } else if self.take_any(&["ADD COLUMNS", "ADD COLUMN"]) {
            let columns = if self.at_symbol('(') {
                self.list(Self::column)?
            } else {
                vec![self.column()?]
            };
            self.take_any(&["CASCADE", "RESTRICT"]);
            Alteration::AddColumns(columns)
        } else if self.take_any(&["ADD IF NOT EXISTS", "ADD"]) && self.lexer.peek().is("PARTITION")
        {
            let mut specs = Vec::new();
            while self.lexer.peek().is("PARTITION") {
                specs.push(self.partition_spec()?);
            }
            if self.lexer.peek().is("LOCATION") {
                return self.unsupported(
                    "a partition with its own LOCATION (partitions are the key=value folders under the table's)",
                );
            }
            return Ok(Command::Repair(
                name,
                if specs.len() == 1 {
                    specs.remove(0)
                } else {
                    Vec::new()
                },
            ));
        } else if !self.partition_spec()?.is_empty()
            && self.take("SET")
            && self.lexer.peek().is("LOCATION")
        {
            return self.unsupported("a partition with its own LOCATION");
        } else {
            return self.expected("REFRESH METADATA, SET TBLPROPERTIES, SET SERDEPROPERTIES, UNSET TBLPROPERTIES, ADD COLUMNS or RENAME TO");
        };
        Ok(Command::Alter(name, alteration))
    }

    fn analyze(&mut self) -> Result<Command> {
        self.expect("TABLE")?;
        let name = self.table_name()?;
        if self.lexer.peek().is("PARTITION") {
            return self.unsupported(
                "PARTITION in ANALYZE, which reads only files that lack statistics anyway,",
            );
        }
        self.expect("COMPUTE STATISTICS")?;
        if !self.take_any(&["FOR ALL COLUMNS", "FOR COLUMNS"]) {
            return Ok(Command::Analyze(name, None));
        }
        let mut columns = if self.at_symbol('(') {
            self.list(Self::identifier)?
        } else {
            Vec::new()
        };
        while !self.at_end() {
            columns.push(self.identifier()?);
            self.take_symbol(',');
        }
        Ok(Command::Analyze(
            name,
            Some(if columns.is_empty() {
                "*".into()
            } else {
                columns.join(",")
            }),
        ))
    }

    /// Hive takes all the text after `=` as the value.
    fn set(self) -> Command {
        let rest = &self.lexer.text[self.lexer.at..];
        let (key, value) = rest.split_once('=').map_or((rest, None), |(key, value)| {
            (key, Some(value.trim().to_owned()))
        });
        let key = key.trim();
        if key.is_empty() || key.contains(char::is_whitespace) {
            Command::Other
        } else {
            Command::Set {
                key: key.into(),
                value,
            }
        }
    }

    fn show(&mut self) -> Result<Command> {
        Ok(if self.take("TABLES") {
            let schema = if self.take_any(&["IN", "FROM"]) {
                self.schema_name()?
            } else {
                SchemaName::current(self.current)
            };
            Command::ShowTables {
                schema,
                pattern: self.pattern()?,
            }
        } else if self.take_any(&["SCHEMAS", "DATABASES"]) {
            let project = if self.take_any(&["IN", "FROM"]) {
                self.identifier()?
            } else {
                self.current.default_catalog.clone()
            };
            Command::ShowSchemas {
                project,
                pattern: self.pattern()?,
            }
        } else if self.take("PARTITIONS") {
            Command::ShowPartitions(self.table_name()?, self.partition_spec()?)
        } else if self.take_any(&["CREATE TABLE", "CREATE VIEW"]) {
            Command::ShowCreate(self.table_name()?)
        } else if self.take("TBLPROPERTIES") {
            Command::ShowProperties(self.table_name()?)
        } else if self.take_any(&["COLUMNS IN", "COLUMNS FROM"]) {
            Command::Describe {
                name: self.table_name()?,
                formatted: false,
            }
        } else {
            Command::Other
        })
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        (self.take("LIKE") || self.lexer.peek().kind == Kind::Text)
            .then(|| self.string())
            .transpose()
    }

    /// Parses the head of the INSERT at `at`, and returns where its query starts.
    pub fn insert_head(mut self, at: usize) -> Result<(InsertHead, usize)> {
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
        let (table, mut partition, mut columns) =
            (self.table_name()?, self.partition_spec()?, Vec::new());
        if self.lexer.peek().is("IF") {
            return self.unsupported("IF NOT EXISTS in an INSERT");
        }
        let mut ahead = self.lexer.clone();
        if ahead.next().kind == Kind::Symbol('(') && !ahead.starts_query() {
            columns = self.list(Self::identifier)?;
            partition.extend(self.partition_spec()?);
        }
        Ok((
            InsertHead {
                table,
                overwrite,
                partition,
                columns,
            },
            self.query_start()?,
        ))
    }
}
