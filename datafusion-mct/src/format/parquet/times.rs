//! Undoes the shifts that some writers apply to dates and times.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::ParquetMetaData;

use crate::error::Result;
use crate::format::columnar::Batches;
use crate::format::value::calendar::{self, Zone};
use crate::format::value::ticks_a_second;

/// How Hive and older Spark shifted the dates and times that they wrote.
#[derive(Clone, Copy)]
pub(super) struct WriterTimes {
    hybrid_calendar: bool,
    zone: Zone,
}

impl WriterTimes {
    pub fn of(metadata: &ParquetMetaData) -> Result<Self> {
        let file = metadata.file_metadata();
        let mut times = Self { hybrid_calendar: false, zone: Zone::UTC };
        for entry in file.key_value_metadata().into_iter().flatten() {
            match (entry.key.as_str(), entry.value.as_deref().unwrap_or("")) {
                ("org.apache.spark.legacyDateTime", _) | ("writer.date.proleptic", "false") => {
                    times.hybrid_calendar = true
                }
                ("org.apache.spark.version", version) => times.hybrid_calendar |= version.starts_with("2."),
                ("writer.time.zone", zone)
                    if file.schema_descr().columns().iter().any(|leaf| leaf.physical_type() == PhysicalType::INT96) =>
                {
                    times.zone = Zone::parse(zone, false)?;
                }
                _ => {}
            }
        }
        Ok(times)
    }

    pub fn are_plain(self) -> bool {
        !self.hybrid_calendar && self.zone == Zone::UTC
    }

    pub fn restore_all(
        self,
        batches: impl Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + Send + 'static,
    ) -> Batches {
        if self.are_plain() {
            return Box::new(batches);
        }
        Box::new(batches.map(move |batch| {
            let (rows, columns) = batch?;
            Ok((rows, columns.iter().map(|column| self.restore(column)).collect::<Result<_>>()?))
        }))
    }

    pub fn restore(self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            _ if self.are_plain() => Arc::clone(array),
            DataType::Date32 if self.hybrid_calendar => Arc::new(
                array
                    .as_primitive::<Date32Type>()
                    .unary::<_, Date32Type>(|day| calendar::from_hybrid_day(day.into()) as i32),
            ),
            DataType::Timestamp(unit, _) => {
                let per_second = ticks_a_second(*unit);
                let restore = |ticks: i64| {
                    let stored = ticks.div_euclid(per_second);
                    let local = stored.saturating_add(self.zone.offset_at(stored));
                    let given = if self.hybrid_calendar { calendar::from_hybrid_seconds(local) } else { local };
                    ticks.saturating_add((given - stored) * per_second)
                };
                cast(
                    &cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(restore),
                    array.data_type(),
                )?
            }
            nested if nested.is_nested() => {
                let data = array.to_data();
                let children =
                    data.child_data().iter().map(|child| Ok(self.restore(&make_array(child.clone()))?.to_data()));
                let children = children.collect::<Result<_>>()?;
                make_array(data.into_builder().child_data(children).build()?)
            }
            _ => Arc::clone(array),
        })
    }
}
