//! The statements that are ours, as parsed.

use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;
use mct_common::types::Column;

use crate::parse::serdes::FormatClauses;

/// `PARTITION (k = v, d)`.
pub type PartitionSpec = Vec<(String, PartitionValue)>;

/// What a PARTITION clause says of one key.
#[derive(Debug, Clone, PartialEq)]
pub enum PartitionValue {
    /// The key is named alone, so each row brings its own value.
    Dynamic,
    Null,
    Text(String),
    /// The SQL of a constant, such as `current_date`.
    Expression(String),
}

/// One statement. Its names are in lower case, and resolved against the current schema.
#[derive(Debug)]
pub enum Command {
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    CreateSchema {
        name: SchemaName,
        if_not_exists: bool,
    },
    Drop(DropTable),
    DropSchema(DropSchema),
    Alter(TableName, Alteration),
    Rename {
        from: TableName,
        to: TableName,
    },
    Refresh(TableName, PartitionSpec),
    /// MSCK REPAIR, RECOVER PARTITIONS and ADD PARTITION, which all ask to find new partitions.
    Repair(TableName, PartitionSpec),
    /// The columns are a list with commas, or `*`.
    /// `None` keeps the columns that the table has statistics for, or takes all.
    Analyze(TableName, Option<String>),
    Use {
        project: Option<String>,
        schema: String,
    },
    /// With no value, it shows the setting.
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
    Describe(TableName, Detail),
    /// A CALL, whose arguments are expressions and so are left to DataFusion's parser.
    Call,
    /// A query, an INSERT, or another of DataFusion's statements.
    Other,
}

/// CREATE VIEW.
#[derive(Debug)]
pub struct CreateView {
    pub name: TableName,
    /// Empty if the columns keep the query's names.
    pub column_names: Vec<String>,
    pub comment: Option<String>,
    /// The query's text, which is what a view stores.
    pub query: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
}

/// DROP TABLE or DROP VIEW.
#[derive(Debug)]
pub struct DropTable {
    pub name: TableName,
    pub is_view: bool,
    pub if_exists: bool,
}

/// DROP SCHEMA or DROP DATABASE.
#[derive(Debug)]
pub struct DropSchema {
    pub name: SchemaName,
    pub if_exists: bool,
    pub cascade: bool,
}

/// How much DESCRIBE shows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    Columns,
    /// FORMATTED or EXTENDED.
    Formatted,
}

/// CREATE TABLE.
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

/// What an ALTER TABLE changes in a table's definition.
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
    /// Empty if the query fills all columns.
    pub columns: Vec<String>,
    /// Where the query starts in the text.
    pub query: usize,
}
