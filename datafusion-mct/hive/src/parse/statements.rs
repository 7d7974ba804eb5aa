//! Tells our statements from DataFusion's, and parses the short ones.

use mct_common::error::{Result, bail};
use mct_common::name::SchemaName;

use super::Parser;
use super::lexer::Kind;
use crate::command::{Command, CreateView, Detail, DropSchema, DropTable};

impl Parser<'_> {
    /// Parses the statement, or says that it is DataFusion's.
    pub fn command(mut self) -> Result<Command> {
        let command = match self.lexer.next().raw.to_uppercase().as_str() {
            "CREATE" => return self.create(),
            "DROP" => self.drop()?,
            "ALTER" if self.take_any(&["TABLE", "VIEW"]) => self.alter()?,
            "MSCK" => {
                self.take("REPAIR");
                self.expect("TABLE")?;
                let name = self.table_name()?;
                let partition = self.partition_spec()?;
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
                let detail = if self.take_any(&["FORMATTED", "EXTENDED"]) {
                    Detail::Formatted
                } else {
                    Detail::Columns
                };
                Command::Describe(self.table_name()?, detail)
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
        let temporary = self.take_any(&["TEMPORARY", "TEMP"]);
        let external = self.take("EXTERNAL");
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
            return Ok(Command::CreateView(CreateView {
                or_replace,
                ..self.create_view()?
            }));
        }
        if self.take_any(&["SCHEMA", "DATABASE"]) {
            return self.create_schema();
        }
        if external {
            return self.expected("TABLE");
        }
        Ok(Command::Other)
    }

    /// Comments on columns and the view's properties are read and dropped.
    fn create_view(&mut self) -> Result<CreateView> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = self.table_name()?;
        let mut column_names = Vec::new();
        if self.at_symbol('(') {
            column_names = self.list(|parser| {
                let name = parser.identifier()?;
                parser.comment()?;
                Ok(name)
            })?;
        }
        let comment = self.comment()?;
        if self.take("TBLPROPERTIES") {
            self.properties()?;
        }
        self.expect("AS")?;
        Ok(CreateView {
            name,
            column_names,
            comment,
            query: self.lexer.text[self.query_start()?..].into(),
            if_not_exists,
            or_replace: false,
        })
    }

    /// The schema's comment and properties are read and dropped.
    fn create_schema(&mut self) -> Result<Command> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = self.schema_name()?;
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

    fn drop(&mut self) -> Result<Command> {
        let is_view = self.take("VIEW");
        if is_view || self.take("TABLE") {
            let command = DropTable {
                if_exists: self.take("IF EXISTS"),
                name: self.table_name()?,
                is_view,
            };
            self.take("PURGE");
            return Ok(Command::Drop(command));
        }
        if !self.take_any(&["SCHEMA", "DATABASE"]) {
            return Ok(Command::Other);
        }
        Ok(Command::DropSchema(DropSchema {
            if_exists: self.take("IF EXISTS"),
            name: self.schema_name()?,
            cascade: !self.take("RESTRICT") && self.take("CASCADE"),
        }))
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
        let list = if columns.is_empty() {
            "*".into()
        } else {
            columns.join(",")
        };
        Ok(Command::Analyze(name, Some(list)))
    }

    /// Hive takes all the text after `=` as the value.
    fn set(mut self) -> Command {
        if self.take_any(&["TIME ZONE", "TIMEZONE TO"]) {
            _ = self.take("TO") || self.take_symbol('=');
            return Command::Set {
                key: "timezone".into(),
                value: Some(self.lexer.text[self.lexer.at..].trim().into()),
            };
        }
        let rest = &self.lexer.text[self.lexer.at..];
        let (key, value) = rest.split_once('=').map_or((rest, None), |(key, value)| {
            (key, Some(value.trim().to_owned()))
        });
        let key = key.trim();
        // DataFusion has forms with no `=`, such as SET a TO b.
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
            Command::Describe(self.table_name()?, Detail::Columns)
        } else {
            Command::Other
        })
    }

    /// `[LIKE] 'pattern'`, if it is there.
    fn pattern(&mut self) -> Result<Option<String>> {
        (self.take("LIKE") || self.lexer.peek().kind == Kind::Text)
            .then(|| self.string())
            .transpose()
    }
}
