//! Parses ALTER TABLE.

use itertools::Itertools;
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::properties::Properties;

use super::Parser;
use crate::command::{Alteration, Command};

impl Parser<'_> {
    /// What follows `ALTER TABLE` or `ALTER VIEW`.
    pub(super) fn alter(&mut self) -> Result<Command> {
        let name = self.table_name()?;
        if self.take("REFRESH METADATA") {
            return Ok(Command::Refresh(name, self.partition_spec()?));
        }
        if self.take("RECOVER PARTITIONS") {
            return Ok(Command::Repair(name, Vec::new()));
        }
        if self.take("RENAME TO") {
            return self.rename(name);
        }
        if let Some(alteration) = self.alteration()? {
            return Ok(Command::Alter(name, alteration));
        }
        if self.take_any(&["ADD IF NOT EXISTS", "ADD"]) && self.lexer.peek().is("PARTITION") {
            return self.add_partitions(name);
        }
        if !self.partition_spec()?.is_empty()
            && self.take("SET")
            && self.lexer.peek().is("LOCATION")
        {
            return self.unsupported("a partition with its own LOCATION");
        }
        self.expected("REFRESH METADATA, SET TBLPROPERTIES, SET SERDEPROPERTIES, UNSET TBLPROPERTIES, ADD COLUMNS or RENAME TO")
    }

    /// A new name with no schema is in the table's own, and not in the current one.
    fn rename(&mut self, from: TableName) -> Result<Command> {
        let names_schema = self.lexer.text[self.lexer.at..].contains('.');
        let mut to = self.table_name()?;
        if !names_schema {
            to = from.schema.table(&to.table);
        }
        Ok(Command::Rename { from, to })
    }

    /// `None` if what comes next is no change to the definition.
    fn alteration(&mut self) -> Result<Option<Alteration>> {
        let alteration = if self.take("SET TBLPROPERTIES") {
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
        } else {
            return Ok(None);
        };
        Ok(Some(alteration))
    }

    /// Partitions are found and not declared, so this looks for the one that is named, or for all.
    fn add_partitions(&mut self, name: TableName) -> Result<Command> {
        let mut specs = Vec::new();
        while self.lexer.peek().is("PARTITION") {
            specs.push(self.partition_spec()?);
        }
        if self.lexer.peek().is("LOCATION") {
            return self.unsupported("a partition with its own LOCATION (partitions are the key=value folders under the table's)");
        }
        let only = specs.into_iter().exactly_one().unwrap_or_default();
        Ok(Command::Repair(name, only))
    }
}
