//! The values of a PARTITION clause.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::common::{DFSchema, ScalarValue};
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_formats::{ColumnBuilder, Spelling};
use mct_hive::command::{PartitionSpec, PartitionValue};
use mct_manifest::layout::DEFAULT_PARTITION;
use mct_planner::query::constant;
use mct_table::dataset::Dataset;

use super::Runner;

/// The keys that have a value, by position in the table's schema.
pub(super) type FixedKeys = Vec<(usize, ScalarValue)>;

impl Runner {
    pub(super) fn partition_values(
        &self,
        dataset: &Dataset,
        spec: &PartitionSpec,
    ) -> Result<FixedKeys> {
        let mut values = Vec::new();
        for (at, (name, value)) in spec.iter().enumerate() {
            let Some(index) = dataset.layout.keys.iter().position(|key| key.name == *name) else {
                bail!(Invalid, "{name} is not a partition key of {}", dataset.name);
            };
            if spec[..at].iter().any(|(earlier, _)| earlier == name) {
                bail!(Invalid, "PARTITION names {name} twice");
            }
            let text = match value {
                PartitionValue::Dynamic => continue,
                PartitionValue::Null => None,
                PartitionValue::Text(text) => Some(text.clone()),
                PartitionValue::Expression(sql) => self.text_of_constant(sql).map_err(|error| {
                    let error = error
                        .about(format!("the partition value of {name}"))
                        .without_position();
                    error.advise("It must be a constant, and text goes in quotes")
                })?,
            };
            let mut builder = ColumnBuilder::new(&dataset.layout.keys[index].kind, &Arc::default());
            match text.filter(|text| text != DEFAULT_PARTITION) {
                Some(text) if text.trim().is_empty() => {
                    bail!(
                        Invalid,
                        "the partition value of {name} is blank. Write NULL for the default partition"
                    )
                }
                Some(text) => builder.push_text(text.as_bytes()).map_err(|misfit| {
                    Error::from(misfit)
                        .about(name)
                        .with_kind(ErrorKind::Invalid)
                })?,
                None => builder.push_null(),
            }
            let value = ScalarValue::try_from_array(&builder.finish()? as &dyn Array, 0)?;
            values.push((dataset.definition.columns.len() + index, value));
        }
        Ok(values)
    }

    /// `None` for NULL.
    fn text_of_constant(&self, sql: &str) -> Result<Option<String>> {
        let state = self.state()?;
        let value = constant(state.create_logical_expr(sql, &DFSchema::empty())?, &state)?;
        if value.is_null() {
            return Ok(None);
        }
        let mut text = Vec::new();
        Spelling::new(&value.to_array()?)?.write(0, &mut text)?;
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }
}
