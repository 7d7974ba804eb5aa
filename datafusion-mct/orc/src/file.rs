//! One opened ORC file: its columns, and the reading of its stripes.

use std::ops::Range;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;
use mct_format_core::columnar::{
    Batch, Batches, Footer, GroupBounds, GroupRead, Matching, Selection, timestamp_unit,
};
use mct_format_core::{Fetched, ReadPlan};
use orc_rust::proto::r#type::Kind;

use crate::column::ColumnReader;
use crate::stripe::{Stripe, footer_range};
use crate::tail::Tail;
use crate::types::{TypeWalk, is_spark_local_time};
use crate::{OrcFormat, corrupt, statistics};

/// The columns of a transactional table's files, which hold changes and not rows.
const ACID_COLUMNS: [&str; 6] = [
    "operation",
    "originalTransaction",
    "bucket",
    "rowId",
    "currentTransaction",
    "row",
];
/// Older versions of Hive name a file's columns with this and a number.
const UNNAMED_PREFIX: &str = "_col";
/// A smaller stripe is read whole, since that costs less than a second request.
const SMALL_STRIPE_BYTES: u64 = 1 << 20;
/// So is any stripe, if at least this share of its columns is read.
const MAX_COLUMNS_PERCENT: usize = 75;

pub(crate) struct OrcFile {
    tail: Tail,
    fields: Fields,
    selection: Selection,
    group_rows: Vec<u64>,
}

impl OrcFile {
    pub fn new(plan: &ReadPlan, format: &OrcFormat, tail: Tail) -> Result<Self> {
        let types = &tail.footer.types;
        let root = match types.first() {
            Some(root)
                if root.kind() == Kind::Struct && root.subtypes.len() == root.field_names.len() =>
            {
                root
            }
            _ => return Err(corrupt("its rows are not structs")),
        };
        let names = root.field_names.iter().map(String::as_str).collect_vec();
        if names == ACID_COLUMNS {
            bail!(
                BadData,
                "the file belongs to a transactional (Hive ACID) table, which is not supported"
            );
        }
        let matching = if format
            .by_position
            .unwrap_or_else(|| has_no_names(&names, plan))
        {
            Matching::ByPosition
        } else {
            Matching::ByName {
                alternative: "'mcfed.orc.schema.resolution' = 'position'",
            }
        };
        let selection = Selection::new(plan, &names, matching)?;

        let mut walk = TypeWalk::new(types);
        let mut fields = Vec::with_capacity(names.len());
        for (column, &id) in root.subtypes.iter().enumerate() {
            let declared = selection.declared(plan, column);
            let mut data_type = walk.next_column(id, timestamp_unit(declared))?;
            // Hive knows such a column only as a BIGINT.
            if declared == Some(&ColumnType::Bigint) && is_spark_local_time(&types[id as usize]) {
                data_type = DataType::Int64;
            }
            fields.push(Field::new(names[column], data_type, true));
        }
        let group_rows = tail
            .footer
            .stripes
            .iter()
            .map(|stripe| stripe.number_of_rows())
            .collect();
        Ok(Self {
            tail,
            fields: fields.into(),
            selection,
            group_rows,
        })
    }

    /// The id of a top-level column's type.
    fn id(&self, column: usize) -> usize {
        self.tail.footer.types[0].subtypes[column] as usize
    }
}

/// Whether a file's column names are mere positions, which the table doesn't use too.
fn has_no_names(names: &[&str], plan: &ReadPlan) -> bool {
    let is_position = |name: &&str| {
        name.strip_prefix(UNNAMED_PREFIX)
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    names.iter().all(is_position)
        && !plan
            .column_names()
            .all(|name| name.starts_with(UNNAMED_PREFIX))
}

impl Footer for OrcFile {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn group_rows(&self) -> &[u64] {
        &self.group_rows
    }

    fn selection(&self) -> &Selection {
        &self.selection
    }

    fn ranges(
        &self,
        group: usize,
        _rows: Option<&RowSelection>,
        fetched: &Fetched,
    ) -> Result<Vec<Range<u64>>> {
        let stripe = &self.tail.footer.stripes[group];
        let mut range = footer_range(stripe);
        if fetched.get(range.start, range.end - range.start).is_ok() {
            return Ok(Stripe::open(&self.tail, group, &self.selection.read, fetched)?.ranges());
        }
        let reads_most_columns =
            100 * self.selection.read.len() >= MAX_COLUMNS_PERCENT * self.fields.len();
        if stripe.data_length() < SMALL_STRIPE_BYTES || reads_most_columns {
            range.start = range.start.saturating_sub(stripe.data_length());
        }
        Ok(vec![range])
    }

    fn group_bytes(&self, group: usize) -> u64 {
        let per_column =
            self.tail.footer.stripes[group].data_length() / self.fields.len().max(1) as u64;
        per_column * self.selection.read.len() as u64
    }

    fn decode(&self, read: GroupRead<'_>) -> Result<Batches> {
        let stripe = Stripe::open(&self.tail, read.group, &self.selection.read, read.fetched)?;
        let mut readers = Vec::with_capacity(self.selection.read.len());
        for &column in &self.selection.read {
            readers.push(ColumnReader::new(
                &stripe,
                self.id(column),
                self.fields[column].data_type(),
            )?);
        }
        let stripe_rows = self.group_rows[read.group] as usize;
        let batch_size = read.batch_size;
        Ok(Box::new((0..stripe_rows).step_by(batch_size).map(
            move |start| {
                let rows = batch_size.min(stripe_rows - start);
                let columns = readers
                    .iter_mut()
                    .map(|reader| reader.read(rows, None))
                    .try_collect()?;
                Ok(Batch { rows, columns })
            },
        )))
    }

    fn bounds(&self, column: usize, _without_nan: bool) -> Option<GroupBounds> {
        statistics::bounds(&self.tail, self.id(column), self.fields[column].data_type())
    }

    fn has_unchecked_strings(&self) -> bool {
        true
    }
}
