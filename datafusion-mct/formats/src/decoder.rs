//! Decodes files, or pieces of them, one after another into shared batches.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::types::Column;

use super::columnar::{Batches, ColumnarFile, ValueTests};
use super::contain::contain;
use super::fetched::Fetched;
use super::parquet::SchemaCache;
use super::text::{Block, TextDecoder};
use crate::options::{FileSpec, Format, ValueRules};
use crate::value::arrow_types::contains_type;

/// What to read from each of a table's files.
#[derive(Debug, Clone)]
pub struct ReadPlan {
    pub format: Format,
    pub rules: Arc<ValueRules>,
    /// Every column that the files hold.
    pub columns: Vec<Column>,
    /// Files may hold these too. They are not read, but a header may name them.
    pub partition_keys: Vec<String>,
    /// Positions in `columns`.
    pub projection: Vec<usize>,
    pub batch_size: usize,
}

impl ReadPlan {
    pub fn new(table: FileSpec<'_>, projection: Vec<usize>, batch_size: usize) -> Result<Self> {
        Ok(Self {
            format: table.checked_format()?,
            rules: Arc::new(table.value_rules()?),
            columns: table.columns.to_vec(),
            partition_keys: table
                .partition_columns
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            projection,
            batch_size,
        })
    }

    pub fn projected(&self) -> impl Iterator<Item = &Column> {
        self.projection.iter().map(|&index| &self.columns[index])
    }
}

pub enum Input {
    /// A whole file.
    File(Bytes),
    Block(Block),
    /// With the rows that are wanted, if not all.
    RowGroup(ColumnarFile, usize, Option<RowSelection>, Fetched),
}

/// Errors say what is wrong and where in the file, but don't name it. After one, open the next input.
pub struct Decoder {
    plan: Arc<ReadPlan>,
    text: Option<TextDecoder>,
    schemas: SchemaCache,
    /// A dictionary's keys may be too few for the values of two files, so batches are not joined.
    has_small_keys: bool,
    /// For the inputs that are opened from now on.
    pub tests: Option<Arc<dyn ValueTests>>,
    batches: Option<Batches>,
    decoded: Vec<Vec<ArrayRef>>,
    rows: usize,
}

impl Decoder {
    pub fn new(plan: Arc<ReadPlan>) -> Self {
        let has_byte_keys = |inner: &DataType| matches!(inner, DataType::Dictionary(keys, _) if keys.primitive_width() == Some(1));
        let has_small_keys = plan
            .projected()
            .any(|column| contains_type(&column.kind.arrow(), has_byte_keys));
        Self {
            has_small_keys,
            text: TextDecoder::new(&plan),
            plan,
            schemas: SchemaCache::default(),
            tests: None,
            batches: None,
            decoded: Vec::new(),
            rows: 0,
        }
    }

    /// The file's name can tell how it is compressed.
    pub fn open(&mut self, input: Input, name: &str) -> Result<()> {
        self.batches = None;
        match (input, &mut self.text) {
            (Input::File(bytes), Some(text)) => text.open_file(bytes, name)?,
            (Input::Block(block), Some(text)) => text.open_block(block)?,
            (Input::File(bytes), None) => {
                let fetched = Fetched::whole(bytes);
                let file =
                    contain(|| ColumnarFile::parse(&self.plan, &fetched, &mut self.schemas))?;
                self.batches =
                    Some(file.decode(0..file.group_count(), None, fetched, self.tests.clone()));
            }
            (Input::RowGroup(file, group, rows, fetched), _) => {
                self.batches =
                    Some(file.decode(group..group + 1, rows, fetched, self.tests.clone()))
            }
            (Input::Block(_), None) => {}
        }
        Ok(())
    }

    /// Decodes more of the input and returns how many rows that added, or `None` at its end.
    pub fn advance(&mut self) -> Result<Option<usize>> {
        let added = match (&mut self.text, &mut self.batches) {
            (Some(text), _) => {
                text.advance(self.plan.batch_size.saturating_sub(self.rows).max(1))?
            }
            (None, Some(batches)) => {
                contain(|| batches.next().transpose())?.map(|(rows, columns)| {
                    self.decoded.push(columns);
                    rows
                })
            }
            (None, None) => None,
        };
        self.rows += added.unwrap_or(0);
        Ok(added)
    }

    /// Whether it is time to call [`Self::flush`].
    pub fn is_full(&self) -> bool {
        match &self.text {
            Some(text) => self.rows >= self.plan.batch_size || text.is_full(),
            None => 2 * self.rows >= self.plan.batch_size || (self.rows > 0 && self.has_small_keys),
        }
    }

    /// Takes out the projected columns of the rows decoded so far, of which there must be some.
    pub fn flush(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        if let Some(text) = &mut self.text {
            return text.flush();
        }
        let mut decoded = std::mem::take(&mut self.decoded);
        if decoded.len() == 1 {
            return Ok(decoded.remove(0));
        }
        let join = |column: usize| {
            Ok(concat(
                &decoded
                    .iter()
                    .map(|columns| columns[column].as_ref())
                    .collect_vec(),
            )?)
        };
        (0..self.plan.projection.len()).map(join).collect()
    }
}
