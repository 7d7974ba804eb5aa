//! Undoes the shifts that Hive and Spark apply to the dates and times that they write.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Int64Type};
use datafusion::parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use datafusion::parquet::file::metadata::FileMetaData;
use datafusion::parquet::schema::types::ColumnDescriptor;
use mct_common::error::Result;
use mct_common::types::ticks_per_second;

use super::writers::{PARQUET_MR, Version, Writer, parse_version};
use crate::columnar::Batches;
use crate::value::calendar::{self, Zone};

/// The first version of Spark that counts days in the proleptic calendar, and the first that does so in INT96.
const PROLEPTIC_SPARK: Version = (3, 0);
const PROLEPTIC_INT96_SPARK: Version = (3, 1);
/// Spark 2.4 is built on this parquet-mr, and those before it don't record their own version.
const LAST_PARQUET_MR_OF_SPARK_2: Version = (1, 10);

/// What a writer did to the values of one leaf column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shift {
    None,
    /// Early days are counted in the Julian calendar, as they fell in this zone.
    Calendar(Zone),
    /// Hive stores a time of day in its own zone as the instant in UTC.
    Zone {
        zone: Zone,
        hybrid_calendar: bool,
    },
}

/// The shift of each kind of column in a file.
#[derive(Clone, Copy)]
pub(super) struct WriterTimes {
    int96: Shift,
    others: Shift,
}

impl WriterTimes {
    /// Takes every value as it is stored, as Arrow does.
    pub const UNSHIFTED: Self = Self {
        int96: Shift::None,
        others: Shift::None,
    };

    pub fn of(file: &FileMetaData) -> Result<Self> {
        let value = |key: &str| {
            let entry = file
                .key_value_metadata()?
                .iter()
                .find(|entry| entry.key == key)?;
            Some(entry.value.as_deref().unwrap_or(""))
        };
        let unversioned_spark = || {
            value("org.apache.spark.sql.parquet.row.metadata")?;
            let writer = Writer::parse(file.created_by())?;
            (writer.name == PARQUET_MR && writer.version <= LAST_PARQUET_MR_OF_SPARK_2)
                .then_some((2, 0))
        };
        let spark = value("org.apache.spark.version")
            .and_then(parse_version)
            .or_else(unversioned_spark);
        let by_hybrid_hive = value("writer.date.proleptic") == Some("false");
        let is_hybrid = |flag, proleptic_since| {
            by_hybrid_hive
                || value(flag).is_some()
                || spark.is_some_and(|version| version < proleptic_since)
        };
        let calendar = |is_hybrid: bool| -> Result<Shift> {
            let zone = value("org.apache.spark.timeZone").unwrap_or("UTC");
            Ok(if is_hybrid {
                Shift::Calendar(Zone::parse(zone, false)?)
            } else {
                Shift::None
            })
        };
        let has_int96 = || {
            file.schema_descr()
                .columns()
                .iter()
                .any(|leaf| leaf.physical_type() == PhysicalType::INT96)
        };
        let hive_zone = value("writer.time.zone")
            .filter(|_| has_int96())
            .map(|zone| Zone::parse(zone, false));
        let int96 = match hive_zone.transpose()? {
            Some(zone) if zone != Zone::UTC => Shift::Zone {
                zone,
                hybrid_calendar: by_hybrid_hive,
            },
            _ => calendar(is_hybrid(
                "org.apache.spark.legacyINT96",
                PROLEPTIC_INT96_SPARK,
            ))?,
        };
        Ok(Self {
            int96,
            others: calendar(is_hybrid(
                "org.apache.spark.legacyDateTime",
                PROLEPTIC_SPARK,
            ))?,
        })
    }

    pub fn shift(self, leaf: &ColumnDescriptor) -> Shift {
        match (leaf.logical_type_ref(), leaf.converted_type()) {
            _ if leaf.physical_type() == PhysicalType::INT96 => self.int96,
            // Times with no zone, such as Spark's TIMESTAMP_NTZ, are always proleptic.
            (Some(LogicalType::Timestamp(time)), _) if !time.is_adjusted_to_u_t_c => Shift::None,
            (Some(LogicalType::Timestamp(_) | LogicalType::Date), _)
            | (
                _,
                ConvertedType::DATE
                | ConvertedType::TIMESTAMP_MILLIS
                | ConvertedType::TIMESTAMP_MICROS,
            ) => self.others,
            _ => Shift::None,
        }
    }
}

impl Shift {
    /// The seconds that the writer was given.
    fn undo(self, stored: i64) -> i64 {
        match self {
            Self::None => stored,
            Self::Calendar(zone) => zone.proleptic_instant(stored),
            Self::Zone {
                zone,
                hybrid_calendar,
            } => {
                let local = stored.saturating_add(zone.offset_at(stored));
                if hybrid_calendar {
                    calendar::from_hybrid_seconds(local)
                } else {
                    local
                }
            }
        }
    }

    /// Restores the values of a leaf column.
    pub fn restore(self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            _ if self == Self::None => Arc::clone(array),
            DataType::Date32 => {
                let days = array.as_primitive::<Date32Type>();
                Arc::new(
                    days.unary::<_, Date32Type>(|day| calendar::from_hybrid_day(day.into()) as i32),
                )
            }
            DataType::Timestamp(unit, _) => {
                let per_second = ticks_per_second(*unit);
                let restore = |ticks: i64| {
                    let stored = ticks.div_euclid(per_second);
                    ticks.saturating_add((self.undo(stored) - stored) * per_second)
                };
                let ticks = cast(array, &DataType::Int64)?;
                cast(
                    &ticks
                        .as_primitive::<Int64Type>()
                        .unary::<_, Int64Type>(restore),
                    array.data_type(),
                )?
            }
            _ => Arc::clone(array),
        })
    }
}

/// `shifts` has one for each leaf of the batches' columns, in order.
pub(super) fn restore_all(
    shifts: Vec<Shift>,
    batches: impl Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + Send + 'static,
) -> Batches {
    if shifts.iter().all(|&shift| shift == Shift::None) {
        return Box::new(batches);
    }
    Box::new(batches.map(move |batch| {
        let (rows, columns) = batch?;
        let mut shifts = shifts.iter();
        Ok((
            rows,
            columns
                .iter()
                .map(|column| restore_leaves(column, &mut shifts))
                .collect::<Result<_>>()?,
        ))
    }))
}

fn restore_leaves(array: &ArrayRef, shifts: &mut std::slice::Iter<'_, Shift>) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return shifts.next().unwrap_or(&Shift::None).restore(array);
    }
    let data = array.to_data();
    let children = data
        .child_data()
        .iter()
        .map(|child| Ok(restore_leaves(&make_array(child.clone()), shifts)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}
