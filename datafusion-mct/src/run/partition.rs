//! The values of a PARTITION clause.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::common::{DFSchema, ScalarValue};
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::types::{Column, ColumnType};
use mct_formats::{ColumnBuilder, Spelling};
use mct_hive::command::{PartitionSpec, PartitionValue};
use mct_manifest::layout::DEFAULT_PARTITION;
use mct_query::{constant, parse_expression};
use mct_scan::dataset::Dataset;

use super::Runner;

/// A partition key that the clause gives a value.
pub(super) struct FixedKey {
    /// Its position among the table's keys.
    pub key: usize,
    /// Its position among all the table's columns.
    pub column: usize,
    pub value: ScalarValue,
}

impl Runner {
    /// The keys that a clause gives values, which are checked and of the keys' types.
    pub(super) fn partition_values(
        &self,
        dataset: &Dataset,
        spec: &PartitionSpec,
    ) -> Result<Vec<FixedKey>> {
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
            let is_instant = dataset.layout.keys[index].kind == ColumnType::TimestampTz;
            let text = match text {
                Some(time) if is_instant && time != DEFAULT_PARTITION => Some(self.in_utc(&time)?),
                other => other,
            };
            values.push(FixedKey {
                key: index,
                column: dataset.definition.columns.len() + index,
                value: value_of(&dataset.layout.keys[index], text.as_deref())?,
            });
        }
        Ok(values)
    }

    /// An expression's value as a folder's name would spell it. `None` for NULL.
    fn text_of_constant(&self, sql: &str) -> Result<Option<String>> {
        let state = self.state()?;
        let value = constant(parse_expression(sql, &DFSchema::empty(), &state)?, &state)?;
        if value.is_null() {
            return Ok(None);
        }
        let mut text = Vec::new();
        Spelling::new(&value.to_array()?)?.write(0, &mut text)?;
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }
}

/// Reads a key's value as it would be read from a folder's name.
fn value_of(key: &Column, text: Option<&str>) -> Result<ScalarValue> {
    let name = &key.name;
    let mut builder = ColumnBuilder::new(&key.kind, &Arc::default());
    match text {
        None | Some(DEFAULT_PARTITION) => builder.push_null(),
        Some(text) if text.trim().is_empty() => bail!(
            Invalid,
            "the partition value of {name} is blank. Write NULL for the default partition"
        ),
        Some(text) => {
            if let Err(misfit) = builder.push_text(text.as_bytes()) {
                return Err(Error::from(misfit)
                    .about(name)
                    .with_kind(ErrorKind::Invalid));
            }
        }
    }
    Ok(ScalarValue::try_from_array(
        &builder.finish()? as &dyn Array,
        0,
    )?)
}
