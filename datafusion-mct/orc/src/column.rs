//! Decodes one column of a stripe: opens the streams that its type calls for, and reads its NULLs
//! and nesting.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StructArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Fields, Float32Type, Float64Type};
use mct_common::error::{Result, bail};
use mct_common::types::ticks_per_second;
use mct_format_core::value::arrow_types::map_key_and_value;
use mct_format_core::value::calendar::{self, Zone};
use mct_format_core::value::{list_array, map_array};
use orc_rust::proto::ColumnEncoding;
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;

use crate::corrupt;
use crate::runs::{Encoding, Runs, Sign};
use crate::stream::Stream;
use crate::stripe::Stripe;
use crate::values::{Decimals, Dictionary, Rows, Strings, Times, narrow, read_floats};

/// Reads one column, with all that is nested in it.
pub(crate) struct ColumnReader {
    data_type: DataType,
    /// A bit for each row, set unless it is NULL. A column with no NULL has none.
    present: Option<Runs>,
    values: Values,
}

/// The streams of each kind of column.
enum Values {
    Booleans(Runs),
    Integers(Runs),
    Days {
        days: Runs,
        hybrid_calendar: bool,
    },
    Floats(Stream),
    Doubles(Stream),
    Strings(Strings),
    Dictionary(Dictionary),
    Decimals(Decimals),
    Times(Times),
    List {
        lengths: Runs,
        items: Box<ColumnReader>,
    },
    Map {
        lengths: Runs,
        keys: Box<ColumnReader>,
        values: Box<ColumnReader>,
    },
    Struct(Fields, Vec<ColumnReader>),
}

impl ColumnReader {
    /// `data_type` must be the Arrow form of the ORC type with this id.
    pub fn new(stripe: &Stripe<'_>, id: usize, data_type: &DataType) -> Result<Self> {
        let encoding = stripe
            .footer
            .columns
            .get(id)
            .ok_or_else(|| corrupt("a column has no encoding"))?;
        let streams = ColumnStreams {
            stripe,
            id,
            encoding,
        };
        let values = streams.values(data_type)?;
        let present = if stripe.has_stream(id, StreamKind::Present) {
            Some(streams.runs(StreamKind::Present, Encoding::Bits)?)
        } else {
            None
        };
        Ok(Self {
            data_type: data_type.clone(),
            present,
            values,
        })
    }

    /// Reads the next rows. `outer` has the NULLs of a struct around it, for which its streams hold
    /// nothing.
    pub fn read(&mut self, count: usize, outer: Option<&NullBuffer>) -> Result<ArrayRef> {
        let mut rows = Rows::new(count, outer.cloned());
        if let Some(present) = &mut self.present {
            let bits = rows.spread(present.read(rows.stored())?);
            rows = Rows::new(count, Some(bits.iter().map(|&bit| bit != 0).collect()));
        }
        let data_type = &self.data_type;
        Ok(match &mut self.values {
            Values::Booleans(bits) => Arc::new(BooleanArray::from_unary(
                &rows.read_integers(bits)?,
                |bit| bit != 0,
            )),
            Values::Integers(runs) => narrow(&rows.read_integers(runs)?, data_type)?,
            Values::Days {
                days,
                hybrid_calendar,
            } => {
                let mut days = rows.read_integers(days)?;
                if *hybrid_calendar {
                    days = days.unary(calendar::from_hybrid_day);
                }
                cast(&narrow(&days, &DataType::Int32)?, &DataType::Date32)?
            }
            Values::Floats(data) => read_floats::<Float32Type, 4>(data, rows, f32::from_le_bytes)?,
            Values::Doubles(data) => read_floats::<Float64Type, 8>(data, rows, f64::from_le_bytes)?,
            Values::Strings(strings) => strings.read(rows)?,
            Values::Dictionary(dictionary) => dictionary.read(rows)?,
            Values::Decimals(decimals) => decimals.read(rows, data_type)?,
            Values::Times(times) => times.read(rows, data_type)?,
            Values::List { lengths, items } => {
                let (offsets, total) = rows.read_offsets(lengths)?;
                list_array(offsets, items.read(total, None)?, rows.nulls)?
            }
            Values::Map {
                lengths,
                keys,
                values,
            } => {
                let (offsets, total) = rows.read_offsets(lengths)?;
                map_array(
                    offsets,
                    keys.read(total, None)?,
                    values.read(total, None)?,
                    rows.nulls,
                )?
            }
            Values::Struct(fields, members) => read_struct(fields, members, rows)?,
        })
    }
}

fn read_struct(fields: &Fields, members: &mut [ColumnReader], rows: Rows) -> Result<ArrayRef> {
    let mut read_fields = Vec::with_capacity(fields.len());
    let mut columns = Vec::with_capacity(fields.len());
    for (field, member) in fields.iter().zip(members) {
        let column = member.read(rows.count, rows.nulls.as_ref())?;
        // Strings come out as views or as bytes, by how they are stored.
        read_fields.push(
            field
                .as_ref()
                .clone()
                .with_data_type(column.data_type().clone()),
        );
        columns.push(column);
    }
    Ok(Arc::new(StructArray::try_new_with_length(
        read_fields.into(),
        columns,
        rows.nulls,
        rows.count,
    )?))
}

/// Opens the streams of one column.
struct ColumnStreams<'a> {
    stripe: &'a Stripe<'a>,
    id: usize,
    encoding: &'a ColumnEncoding,
}

impl ColumnStreams<'_> {
    fn orc_kind(&self) -> Kind {
        self.stripe.tail.footer.types[self.id].kind()
    }

    fn bytes(&self, kind: StreamKind) -> Result<Stream> {
        self.stripe.stream(self.id, kind)
    }

    fn runs(&self, kind: StreamKind, encoding: Encoding) -> Result<Runs> {
        Ok(Runs::new(self.bytes(kind)?, encoding))
    }

    fn integers(&self, kind: StreamKind, sign: Sign) -> Result<Runs> {
        let encoding = match self.encoding.kind() {
            EncodingKind::Direct | EncodingKind::Dictionary => Encoding::V1(sign),
            EncodingKind::DirectV2 | EncodingKind::DictionaryV2 => Encoding::V2(sign),
        };
        self.runs(kind, encoding)
    }

    fn numbers(&self) -> Result<Runs> {
        self.integers(StreamKind::Data, Sign::Signed)
    }

    fn lengths(&self) -> Result<Runs> {
        self.integers(StreamKind::Length, Sign::Unsigned)
    }

    fn child(&self, position: usize, data_type: &DataType) -> Result<ColumnReader> {
        let id = self.stripe.tail.footer.types[self.id].subtypes[position];
        ColumnReader::new(self.stripe, id as usize, data_type)
    }

    fn values(&self, data_type: &DataType) -> Result<Values> {
        use StreamKind::{Data, Secondary};
        let hybrid_calendar = self.stripe.tail.has_hybrid_calendar();
        Ok(match data_type {
            DataType::Boolean => Values::Booleans(self.runs(Data, Encoding::Bits)?),
            DataType::Int8 => Values::Integers(self.runs(Data, Encoding::Bytes)?),
            DataType::Int16 | DataType::Int32 | DataType::Int64 => {
                Values::Integers(self.numbers()?)
            }
            DataType::Date32 => Values::Days {
                days: self.numbers()?,
                hybrid_calendar,
            },
            DataType::Float32 => Values::Floats(self.bytes(Data)?),
            DataType::Float64 => Values::Doubles(self.bytes(Data)?),
            DataType::Utf8 | DataType::Binary => self.strings()?,
            DataType::Decimal128(_, scale) => Values::Decimals(Decimals {
                digits: self.bytes(Data)?,
                scales: self.integers(Secondary, Sign::Signed)?,
                scale: *scale,
            }),
            // Spark's local times.
            DataType::Timestamp(..) if self.orc_kind() == Kind::Long => {
                Values::Integers(self.numbers()?)
            }
            DataType::Timestamp(unit, zone) => Values::Times(Times {
                seconds: self.numbers()?,
                nanos: self.integers(Secondary, Sign::Unsigned)?,
                zone: if zone.is_some() {
                    Zone::UTC
                } else {
                    self.stripe.zone()?
                },
                hybrid_calendar,
                ticks_per_second: ticks_per_second(*unit),
            }),
            DataType::List(item) => Values::List {
                lengths: self.lengths()?,
                items: Box::new(self.child(0, item.data_type())?),
            },
            DataType::Map(..) => {
                let [key, value] =
                    map_key_and_value(data_type).ok_or_else(|| corrupt("a map has no entries"))?;
                Values::Map {
                    lengths: self.lengths()?,
                    keys: Box::new(self.child(0, key.data_type())?),
                    values: Box::new(self.child(1, value.data_type())?),
                }
            }
            DataType::Struct(fields) => {
                let members = fields
                    .iter()
                    .enumerate()
                    .map(|(position, field)| self.child(position, field.data_type()));
                Values::Struct(fields.clone(), members.collect::<Result<_>>()?)
            }
            _ => bail!(BadData, "the ORC type UNIONTYPE is not supported"),
        })
    }

    fn strings(&self) -> Result<Values> {
        let strings_in = |data: StreamKind| -> Result<Strings> {
            Ok(Strings {
                lengths: self.lengths()?,
                data: self.bytes(data)?,
                kind: self.orc_kind(),
            })
        };
        if matches!(
            self.encoding.kind(),
            EncodingKind::Direct | EncodingKind::DirectV2
        ) {
            return Ok(Values::Strings(strings_in(StreamKind::Data)?));
        }
        let size = self.encoding.dictionary_size() as usize;
        let words = strings_in(StreamKind::DictionaryData)?.read(Rows::new(size, None))?;
        let keys = self.integers(StreamKind::Data, Sign::Unsigned)?;
        Ok(Values::Dictionary(Dictionary::new(keys, words)?))
    }
}
