//! The statements that are ours, as parsed.

use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;
use mct_common::types::Column;

use crate::parse::serdes::FormatClauses;

/// `PARTITION (k = v, d)`.
pub type PartitionSpec = Vec<(String, PartitionValue)>;

#[derive(Debug, Clone, PartialEq)]
pub enum PartitionValue {
    /// The key is named alone.
    Dynamic,
    Null,
    Text(String),
    /// The SQL of a constant, such as `current_date`.
    Expression(String),
}

#[derive(Debug)]
pub enum Command {
    CreateTable(Box<CreateTable>),
    CreateView {
        name: TableName,
        column_names: Vec<String>,
        comment: Option<String>,
        query: usize,
        if_not_exists: bool,
        or_replace: bool,
    },
    CreateSchema {
        name: SchemaName,
        if_not_exists: bool,
    },
    Drop {
        name: TableName,
        is_view: bool,
        if_exists: bool,
    },
    DropSchema {
        name: SchemaName,
        if_exists: bool,
        cascade: bool,
    },
    Alter(TableName, Alteration),
    Rename {
        from: TableName,
        to: TableName,
    },
    Refresh(TableName, PartitionSpec),
    /// MSCK and ADD PARTITION, which a plain table needs no more than it needs a refresh.
    Repair(TableName, PartitionSpec),
    /// `None` keeps the columns that the table has statistics for, or takes all.
    Analyze(TableName, Option<String>),
    Use {
        project: Option<String>,
        schema: String,
    },
    Set {
        key: String,
        value: Option<String>,
    },
    ShowTables {
        schema: SchemaName,
        pattern: Option<String>,
    },
    ShowSchemas {
        project: String,
        pattern: Option<String>,
    },
    ShowPartitions(TableName, PartitionSpec),
    ShowCreate(TableName),
    ShowProperties(TableName),
    Describe {
        name: TableName,
        formatted: bool,
    },
    Call,
    /// A query, an INSERT, or another of DataFusion's statements.
    Other,
}

#[derive(Debug)]
pub struct CreateTable {
    pub name: TableName,
    pub definition: TableClauses,
    pub if_not_exists: bool,
    pub temporary: bool,
    /// Partition keys given by name alone.
    pub key_names: Vec<String>,
    pub like: Option<TableName>,
    /// Where the query of CREATE TABLE AS starts in the text.
    pub query: Option<usize>,
    /// What was accepted and has no effect.
    pub notices: Vec<String>,
}

/// What the clauses of CREATE TABLE say.
#[derive(Debug)]
pub struct TableClauses {
    pub columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    pub comment: Option<String>,
    pub format: FormatClauses,
    pub serde_properties: Properties,
    pub location: Option<String>,
    pub properties: Properties,
}

#[derive(Debug)]
pub enum Alteration {
    SetProperties(Properties),
    SetSerdeProperties(Properties),
    UnsetProperties(Vec<String>),
    AddColumns(Vec<Column>),
}

/// What follows INSERT, up to its query.
#[derive(Debug)]
pub struct InsertHead {
    pub table: TableName,
    pub overwrite: bool,
    pub partition: PartitionSpec,
    pub columns: Vec<String>,
}
