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
use mct_format_core::columnar::{Batch, Batches};
use mct_format_core::value::calendar::{self, Zone, ZoneRules};

use super::trusted_writers::{PARQUET_MR, Version, Writer, parse_version};

/// The first version of Spark that counts days in the proleptic calendar, and the first that does
/// so in INT96.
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

    /// Works out from a footer who wrote it, and how.
    pub fn of(file: &FileMetaData) -> Result<Self> {
        let spark = spark_version(file);
        let by_hybrid_hive = footer_value(file, "writer.date.proleptic") == Some("false");
        // Newer versions of Spark set a flag if they were told to use the old calendar.
        let calendar_shift = |legacy_flag: &str, proleptic_since: Version| -> Result<Shift> {
            let is_hybrid = by_hybrid_hive
                || footer_value(file, legacy_flag).is_some()
                || spark.is_some_and(|version| version < proleptic_since);
            if !is_hybrid {
                return Ok(Shift::None);
            }
            let zone = footer_value(file, "org.apache.spark.timeZone").unwrap_or("UTC");
            Ok(Shift::Calendar(calendar::writer_zone(
                zone,
                ZoneRules::Standard,
            )?))
        };
        let int96 = match hive_int96_zone(file)? {
            Some(zone) if zone != Zone::UTC => Shift::Zone {
                zone,
                hybrid_calendar: by_hybrid_hive,
            },
            _ => calendar_shift("org.apache.spark.legacyINT96", PROLEPTIC_INT96_SPARK)?,
        };
        let others = calendar_shift("org.apache.spark.legacyDateTime", PROLEPTIC_SPARK)?;
        Ok(Self { int96, others })
    }

    /// What was done to the values of one leaf column.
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

/// The value of one of the footer's keys. A key with no value has an empty one.
fn footer_value<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let entry = file
        .key_value_metadata()?
        .iter()
        .find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or(""))
}

/// The version of Spark that wrote the file, if Spark did.
fn spark_version(file: &FileMetaData) -> Option<Version> {
    if let Some(version) = footer_value(file, "org.apache.spark.version").and_then(parse_version) {
        return Some(version);
    }
    footer_value(file, "org.apache.spark.sql.parquet.row.metadata")?;
    let writer = Writer::parse(file.created_by())?;
    let is_spark_2 = writer.name == PARQUET_MR && writer.version <= LAST_PARQUET_MR_OF_SPARK_2;
    is_spark_2.then_some((2, 0))
}

/// The zone of the Hive that wrote the file, if it has a column which that zone affects.
fn hive_int96_zone(file: &FileMetaData) -> Result<Option<Zone>> {
    let Some(name) = footer_value(file, "writer.time.zone") else {
        return Ok(None);
    };
    let mut leaves = file.schema_descr().columns().iter();
    if !leaves.any(|leaf| leaf.physical_type() == PhysicalType::INT96) {
        return Ok(None);
    }
    calendar::writer_zone(name, ZoneRules::Standard).map(Some)
}

impl Shift {
    /// The seconds that the writer was given.
    fn undo(self, stored: i64) -> i64 {
        match self {
            Self::None => stored,
            Self::Calendar(zone) => calendar::proleptic_instant(zone, stored),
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
                let stored = cast(array, &DataType::Int64)?;
                let restored = stored
                    .as_primitive::<Int64Type>()
                    .unary::<_, Int64Type>(restore);
                cast(&restored, array.data_type())?
            }
            _ => Arc::clone(array),
        })
    }
}

/// Restores the values of all batches. `shifts` has one for each leaf of their columns, in order.
pub(super) fn restore_all(
    shifts: Vec<Shift>,
    batches: impl Iterator<Item = Result<Batch>> + Send + 'static,
) -> Batches {
    if shifts.iter().all(|&shift| shift == Shift::None) {
        return Box::new(batches);
    }
    Box::new(batches.map(move |batch| {
        let mut batch = batch?;
        let mut shifts = shifts.iter();
        for column in &mut batch.columns {
            *column = restore_leaves(column, &mut shifts)?;
        }
        Ok(batch)
    }))
}

/// Restores an array, and takes a shift for each of its leaves.
fn restore_leaves(array: &ArrayRef, shifts: &mut std::slice::Iter<'_, Shift>) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return shifts.next().unwrap_or(&Shift::None).restore(array);
    }
    let data = array.to_data();
    let mut children = Vec::new();
    for child in data.child_data() {
        children.push(restore_leaves(&make_array(child.clone()), shifts)?.to_data());
    }
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}
