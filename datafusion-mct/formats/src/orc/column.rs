//! Decodes one column of a stripe.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Fields};
use mct_common::error::{Result, bail, error};
use mct_common::types::ticks_per_second;
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{ColumnEncoding, Type};

use super::runs::{Encoding, Runs};
use super::stream::Stream;
use super::{EPOCH_SECONDS, corrupt};
use crate::value::calendar::{self, Zone};
use crate::value::{list_array, map_array, without_padding};

/// What a column needs of its stripe.
pub(super) struct Stripe<'a> {
    pub types: &'a [Type],
    pub encodings: &'a [ColumnEncoding],
    pub stream: &'a dyn Fn(usize, StreamKind) -> Result<Stream>,
    pub has_stream: &'a dyn Fn(usize, StreamKind) -> bool,
    pub zone: &'a dyn Fn() -> Result<Zone>,
    pub hybrid_calendar: bool,
}

pub(super) struct ColumnReader {
    data_type: DataType,
    present: Option<Runs>,
    values: Values,
}

enum Values {
    Integers(Runs),
    Days {
        days: Runs,
        hybrid_calendar: bool,
    },
    Floats(Stream),
    Direct {
        lengths: Runs,
        data: Stream,
        is_padded: bool,
    },
    Dictionary {
        indexes: Runs,
        words: ArrayRef,
    },
    Decimals {
        digits: Stream,
        scales: Runs,
        scale: i8,
    },
    Times {
        seconds: Runs,
        nanos: Runs,
        zone: Zone,
        hybrid_calendar: bool,
        per_second: i64,
    },
    Repeated {
        lengths: Runs,
        inner: Vec<ColumnReader>,
    },
    Members(Fields, Vec<ColumnReader>),
}

impl ColumnReader {
    /// `data_type` must be the Arrow form of the column's ORC type.
    pub fn new(stripe: &Stripe<'_>, id: usize, data_type: &DataType) -> Result<Self> {
        let orc_type = &stripe.types[id];
        let encoding = stripe
            .encodings
            .get(id)
            .ok_or_else(|| corrupt("a column has no encoding"))?;
        let stream = |kind| (stripe.stream)(id, kind);
        let runs =
            |kind, encoding| Ok::<_, mct_common::error::Error>(Runs::new(stream(kind)?, encoding));
        let is_v2 = matches!(
            encoding.kind(),
            EncodingKind::DirectV2 | EncodingKind::DictionaryV2
        );
        let integers = |kind, signed| {
            runs(
                kind,
                if is_v2 {
                    Encoding::V2 { signed }
                } else {
                    Encoding::V1 { signed }
                },
            )
        };
        let children = |fields: &mut dyn Iterator<Item = &DataType>| {
            orc_type
                .subtypes
                .iter()
                .zip(fields)
                .map(|(&child, data_type)| Self::new(stripe, child as usize, data_type))
                .collect::<Result<Vec<_>>>()
        };
        let hybrid_calendar = stripe.hybrid_calendar;
        let is_padded = orc_type.kind() == Kind::Char;
        let values = match data_type {
            DataType::Boolean => Values::Integers(runs(StreamKind::Data, Encoding::Bits)?),
            DataType::Int8 => Values::Integers(runs(StreamKind::Data, Encoding::Bytes)?),
            DataType::Int16 | DataType::Int32 | DataType::Int64 => {
                Values::Integers(integers(StreamKind::Data, true)?)
            }
            DataType::Date32 => Values::Days {
                days: integers(StreamKind::Data, true)?,
                hybrid_calendar,
            },
            DataType::Float32 | DataType::Float64 => Values::Floats(stream(StreamKind::Data)?),
            DataType::Utf8 | DataType::Binary
                if matches!(
                    encoding.kind(),
                    EncodingKind::Dictionary | EncodingKind::DictionaryV2
                ) =>
            {
                let values = Values::Direct {
                    lengths: integers(StreamKind::Length, false)?,
                    data: stream(StreamKind::DictionaryData)?,
                    is_padded,
                };
                let words = Self {
                    data_type: data_type.clone(),
                    present: None,
                    values,
                }
                .read(encoding.dictionary_size() as usize, None)?;
                // Taking views copies no text.
                let words = if words.data_type() == &DataType::Utf8 {
                    cast(&words, &DataType::Utf8View)?
                } else {
                    words
                };
                Values::Dictionary {
                    indexes: integers(StreamKind::Data, false)?,
                    words,
                }
            }
            DataType::Utf8 | DataType::Binary => Values::Direct {
                lengths: integers(StreamKind::Length, false)?,
                data: stream(StreamKind::Data)?,
                is_padded,
            },
            DataType::Decimal128(_, scale) => Values::Decimals {
                digits: stream(StreamKind::Data)?,
                scales: integers(StreamKind::Secondary, true)?,
                scale: *scale,
            },
            DataType::Timestamp(..) if orc_type.kind() == Kind::Long => {
                Values::Integers(integers(StreamKind::Data, true)?)
            }
            DataType::Timestamp(unit, _) => Values::Times {
                seconds: integers(StreamKind::Data, true)?,
                nanos: integers(StreamKind::Secondary, false)?,
                zone: if orc_type.kind() == Kind::Timestamp {
                    (stripe.zone)()?
                } else {
                    Zone::UTC
                },
                hybrid_calendar,
                per_second: ticks_per_second(*unit),
            },
            DataType::List(item) => Values::Repeated {
                lengths: integers(StreamKind::Length, false)?,
                inner: children(&mut [item.data_type()].into_iter())?,
            },
            DataType::Map(entries, _) => {
                let DataType::Struct(pair) = entries.data_type() else {
                    return Err(corrupt("a map has no entries"));
                };
                Values::Repeated {
                    lengths: integers(StreamKind::Length, false)?,
                    inner: children(&mut pair.iter().map(|field| field.data_type()))?,
                }
            }
            DataType::Struct(fields) => Values::Members(
                fields.clone(),
                children(&mut fields.iter().map(|field| field.data_type()))?,
            ),
            _ => bail!(BadData, "the ORC type UNIONTYPE is not supported"),
        };
        let present = (stripe.has_stream)(id, StreamKind::Present)
            .then(|| runs(StreamKind::Present, Encoding::Bits))
            .transpose()?;
        Ok(Self {
            data_type: data_type.clone(),
            present,
            values,
        })
    }

    /// Streams hold nothing for a row that is NULL here or in a struct around it.
    pub fn read(&mut self, rows: usize, outer: Option<&NullBuffer>) -> Result<ArrayRef> {
        let stored = |nulls: Option<&NullBuffer>| rows - nulls.map_or(0, NullBuffer::null_count);
        let nulls = match &mut self.present {
            Some(present) => Some(
                spread(present.read(stored(outer))?, outer)
                    .iter()
                    .map(|&bit| bit != 0)
                    .collect::<NullBuffer>(),
            ),
            None => outer.cloned(),
        };
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let (count, gaps) = (stored(nulls.as_ref()), nulls.as_ref());
        let integers =
            |values: Vec<i64>| Int64Array::new(spread(values, gaps).into(), nulls.clone());
        let narrow = |values: Int64Array, data_type: &DataType| {
            let narrowed = cast(&values, data_type)?;
            if narrowed.null_count() == values.null_count() {
                Ok(narrowed)
            } else {
                Err(corrupt("a number is too large for its type"))
            }
        };
        Ok(match &mut self.values {
            Values::Integers(runs) if self.data_type == DataType::Boolean => Arc::new(
                BooleanArray::from_unary(&integers(runs.read(count)?), |bit| bit != 0),
            ),
            Values::Integers(runs) => narrow(integers(runs.read(count)?), &self.data_type)?,
            Values::Days {
                days,
                hybrid_calendar,
            } => {
                let days = integers(days.read(count)?);
                let days = if *hybrid_calendar {
                    days.unary(calendar::from_hybrid_day)
                } else {
                    days
                };
                cast(&narrow(days, &DataType::Int32)?, &DataType::Date32)?
            }
            Values::Floats(data) if self.data_type == DataType::Float32 => {
                let values = data
                    .take(4 * count)?
                    .as_chunks()
                    .0
                    .iter()
                    .map(|bytes| f32::from_le_bytes(*bytes))
                    .collect();
                Arc::new(Float32Array::new(spread(values, gaps).into(), nulls))
            }
            Values::Floats(data) => {
                let values = data
                    .take(8 * count)?
                    .as_chunks()
                    .0
                    .iter()
                    .map(|bytes| f64::from_le_bytes(*bytes))
                    .collect();
                Arc::new(Float64Array::new(spread(values, gaps).into(), nulls))
            }
            Values::Direct {
                lengths,
                data,
                is_padded,
            } => {
                let (offsets, total) = offsets(spread(lengths.read(count)?, gaps))?;
                let bytes = BinaryArray::try_new(offsets, data.take(total)?.into(), nulls)?;
                let bytes = if *is_padded {
                    bytes
                        .iter()
                        .map(|value| value.map(without_padding))
                        .collect()
                } else {
                    bytes
                };
                // Text that isn't UTF-8 stays bytes, for the declared type's rules to judge.
                match (self.data_type == DataType::Utf8)
                    .then(|| StringArray::try_from_binary(bytes.clone()))
                {
                    Some(Ok(text)) => Arc::new(text),
                    _ => Arc::new(bytes),
                }
            }
            Values::Dictionary { indexes, words } => {
                let indexes = indexes.read(count)?;
                if indexes.iter().any(|&index| index as usize >= words.len()) {
                    return Err(corrupt("a value lies outside its dictionary"));
                }
                let indexes: Int32Array = integers(indexes).unary(|index| index as i32);
                take(words, &indexes, None)?
            }
            Values::Decimals {
                digits,
                scales,
                scale,
            } => {
                let rescale = |stored_scale: i64| {
                    let zigzag = digits.varint()?;
                    let value = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
                    let shift = i64::from(*scale).saturating_sub(stored_scale);
                    let factor = u32::try_from(shift.unsigned_abs())
                        .ok()
                        .and_then(|shift| 10_i128.checked_pow(shift));
                    let exact = factor.and_then(|factor| {
                        if shift >= 0 {
                            value.checked_mul(factor)
                        } else {
                            (value % factor == 0).then(|| value / factor)
                        }
                    });
                    exact.ok_or_else(|| {
                        error!(
                            BadData,
                            "a decimal has more digits than the file's type allows"
                        )
                    })
                };
                let values = scales
                    .read(count)?
                    .into_iter()
                    .map(rescale)
                    .collect::<Result<_>>()?;
                Arc::new(
                    Decimal128Array::new(spread(values, gaps).into(), nulls)
                        .with_data_type(self.data_type.clone()),
                )
            }
            Values::Times {
                seconds,
                nanos,
                zone,
                hybrid_calendar,
                per_second,
            } => {
                let epoch =
                    EPOCH_SECONDS - zone.offset_at(EPOCH_SECONDS - zone.offset_at(EPOCH_SECONDS));
                let ticks = |(seconds, nanos): (i64, i64)| {
                    let nanos = (nanos >> 3).checked_mul(if nanos & 7 == 0 {
                        1
                    } else {
                        10_i64.pow((nanos & 7) as u32 + 1)
                    })?;
                    // Writers round the seconds of a time before 1970 toward zero, by its milliseconds.
                    let instant = seconds.checked_add(epoch)?;
                    let instant = instant.checked_sub(i64::from(instant < 0 && nanos > 999_999))?;
                    let local = instant.checked_add(zone.offset_at(instant))?;
                    let given = if *hybrid_calendar {
                        calendar::from_hybrid_seconds(local)
                    } else {
                        local
                    };
                    (i128::from(given) * i128::from(*per_second)
                        + i128::from(nanos.div_euclid(1_000_000_000 / *per_second)))
                    .try_into()
                    .ok()
                };
                let values = seconds
                    .read(count)?
                    .into_iter()
                    .zip(nanos.read(count)?)
                    .map(ticks)
                    .collect::<Option<_>>();
                let values = values.ok_or_else(|| {
                    error!(
                        BadData,
                        "a time is out of range; TIMESTAMP(9) holds only the years 1677 to 2262"
                    )
                })?;
                cast(&integers(values), &self.data_type)?
            }
            Values::Repeated { lengths, inner } => {
                let (offsets, total) = offsets(spread(lengths.read(count)?, gaps))?;
                let mut inner = inner
                    .iter_mut()
                    .map(|inner| inner.read(total, None))
                    .collect::<Result<Vec<_>>>()?;
                if inner.len() == 2 {
                    map_array(offsets, inner, nulls)?
                } else {
                    list_array(offsets, inner.remove(0), nulls)?
                }
            }
            Values::Members(fields, members) => {
                let columns = members
                    .iter_mut()
                    .map(|member| member.read(rows, gaps))
                    .collect::<Result<Vec<_>>>()?;
                let fields = fields.iter().zip(&columns).map(|(field, column)| {
                    field
                        .as_ref()
                        .clone()
                        .with_data_type(column.data_type().clone())
                });
                Arc::new(StructArray::try_new_with_length(
                    fields.collect(),
                    columns,
                    nulls,
                    rows,
                )?)
            }
        })
    }
}

/// Leaves a gap for each NULL.
fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut spread = vec![T::default(); nulls.len()];
    nulls
        .valid_indices()
        .zip(values)
        .for_each(|(row, value)| spread[row] = value);
    spread
}

fn offsets(lengths: Vec<i64>) -> Result<(OffsetBuffer<i32>, usize)> {
    let total = lengths.iter().try_fold(0_i32, |sum, &length| {
        sum.checked_add(u32::try_from(length).ok()?.try_into().ok()?)
    });
    let total = total.ok_or_else(|| corrupt("the values of one batch take more than 2 GiB"))?;
    Ok((
        OffsetBuffer::from_lengths(lengths.into_iter().map(|length| length as usize)),
        total as usize,
    ))
}
