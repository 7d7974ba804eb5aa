//! What an application can say of a table that Hive's DDL can't.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Constraint, Constraints};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use mct_manifest::cache::SortKey;
use mct_manifest::layout::FileRules;
use serde::{Deserialize, Serialize};

/// The traits that a `ListingTable` has too. No warehouse stores them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ArrowTraits {
    /// The data columns and then the partition keys, exactly as queries see them.
    pub schema: SchemaRef,
    pub file_rules: FileRules,
    /// Orders that the rows of each file are in.
    pub sort_orders: Vec<Vec<SortKey>>,
    pub constraints: Vec<KeyConstraint>,
}

/// DataFusion's `Constraint`, in a form that can be sent to another process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum KeyConstraint {
    PrimaryKey(Vec<usize>),
    Unique(Vec<usize>),
}

impl From<&Constraint> for KeyConstraint {
    fn from(constraint: &Constraint) -> Self {
        match constraint {
            Constraint::PrimaryKey(columns) => Self::PrimaryKey(columns.clone()),
            Constraint::Unique(columns) => Self::Unique(columns.clone()),
        }
    }
}

impl ArrowTraits {
    pub fn constraints(&self) -> Constraints {
        let constraints = self.constraints.iter().map(|constraint| match constraint {
            KeyConstraint::PrimaryKey(columns) => Constraint::PrimaryKey(columns.clone()),
            KeyConstraint::Unique(columns) => Constraint::Unique(columns.clone()),
        });
        Constraints::new_unverified(constraints.collect())
    }

    /// The sort orders on some of the table's columns. Each ends at the first column that is not among those.
    pub fn orderings(&self, columns: &Schema) -> Vec<LexOrdering> {
        let on_columns = |key: &SortKey| {
            let column = Column::new_with_schema(&key.column, columns).ok()?;
            let options = SortOptions::new(key.descending, key.nulls_first);
            Some(PhysicalSortExpr::new(Arc::new(column), options))
        };
        self.sort_orders
            .iter()
            .filter_map(|keys| LexOrdering::new(keys.iter().map_while(on_columns)))
            .collect()
    }
}
