//! Writes an ORC file of any of a table's types.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use mct_common::error::{Result, bail};
use mct_common::types::{Column, ColumnType};
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, CalendarKind, CompressionKind};
use prost::Message;

use super::OUR_WRITER;
use super::write_column::{ColumnWriter, Statistics};
use crate::options::Codec;
use crate::value::arrow_types::{map_key_and_value, plain_type};
use crate::value::conform;

const BLOCK_SIZE: usize = 256 << 10;
const MAGIC: &str = "ORC";

pub struct OrcWriter {
    codec: Codec,
    /// The columns as they are stored.
    fields: Fields,
    /// For each column, the type to convert it to, if any.
    stored_types: Vec<Option<ColumnType>>,
    root: ColumnWriter,
    footer: proto::Footer,
    metadata: proto::Metadata,
    totals: Vec<Statistics>,
    stripe_rows: u64,
    /// The length of the header and the finished stripes.
    offset: u64,
    output: Vec<u8>,
}

/// Appends a type and those in it, in ORC's numbering, and returns its writer.
fn declare(data_type: &DataType, types: &mut Vec<proto::Type>) -> Result<ColumnWriter> {
    use DataType as A;
    let mut declared = proto::Type::default();
    let mut inner = Vec::new();
    let orc_kind = match data_type {
        A::Boolean => Kind::Boolean,
        A::Int8 => Kind::Byte,
        A::Int16 => Kind::Short,
        A::Int32 => Kind::Int,
        A::Int64 => Kind::Long,
        A::Float32 => Kind::Float,
        A::Float64 => Kind::Double,
        A::Utf8 | A::Utf8View => Kind::String,
        A::Binary => Kind::Binary,
        A::Date32 => Kind::Date,
        A::Timestamp(_, None) => Kind::Timestamp,
        A::Timestamp(_, Some(_)) => Kind::TimestampInstant,
        A::Decimal128(precision, scale) => {
            declared.precision = Some((*precision).into());
            declared.scale = Some(*scale as u32);
            Kind::Decimal
        }
        A::List(item) => {
            inner.push(item);
            Kind::List
        }
        A::Map(..) => {
            inner.extend(map_key_and_value(data_type).into_iter().flatten());
            Kind::Map
        }
        A::Struct(members) => {
            declared.field_names = members.iter().map(|member| member.name().clone()).collect();
            inner.extend(members);
            Kind::Struct
        }
        other => bail!(Invalid, "ORC can't hold the type {other}"),
    };
    declared.set_kind(orc_kind);
    let (id, mut writer) = (types.len(), ColumnWriter::default());
    types.push(declared);
    for field in inner {
        let child = types.len() as u32;
        types[id].subtypes.push(child);
        writer.children.push(declare(field.data_type(), types)?);
    }
    Ok(writer)
}

/// The type that a column is converted to, if ORC has none for its own.
fn stored_type(kind: &ColumnType) -> Option<ColumnType> {
    let ColumnType::Arrow(data_type) = kind else {
        return None;
    };
    let stored = plain_type(data_type, |scalar| match ColumnType::from_arrow(scalar) {
        Ok(nearest) if !matches!(scalar, DataType::Timestamp(..)) => nearest.nested_arrow(),
        _ => scalar.clone(),
    });
    Some(ColumnType::Arrow(stored))
}

/// Some readers fail on a stream that the type calls for and the stripe leaves out, even an empty one.
fn calls_for(kind: Kind, stream: StreamKind) -> bool {
    match stream {
        StreamKind::Data => !matches!(kind, Kind::List | Kind::Map | Kind::Struct),
        StreamKind::Length => matches!(kind, Kind::String | Kind::Binary | Kind::List | Kind::Map),
        StreamKind::Secondary => matches!(
            kind,
            Kind::Decimal | Kind::Timestamp | Kind::TimestampInstant
        ),
        _ => true,
    }
}

impl OrcWriter {
    pub fn new(columns: &[Column], codec: Codec) -> Result<Self> {
        let mut footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            row_index_stride: Some(0),
            ..Default::default()
        };
        footer.writer = Some(OUR_WRITER);
        footer.set_calendar(CalendarKind::ProlepticGregorian);
        let stored_types: Vec<_> = columns
            .iter()
            .map(|column| stored_type(&column.kind))
            .collect();
        let stored_field = |(column, stored): (&Column, &Option<ColumnType>)| {
            Field::new(
                &column.name,
                stored.as_ref().unwrap_or(&column.kind).arrow(),
                true,
            )
        };
        let fields: Fields = columns
            .iter()
            .zip(&stored_types)
            .map(stored_field)
            .collect();
        let root = declare(&DataType::Struct(fields.clone()), &mut footer.types)?;
        let totals = vec![Statistics::default(); footer.types.len()];
        Ok(Self {
            codec,
            fields,
            stored_types,
            root,
            footer,
            metadata: Default::default(),
            totals,
            stripe_rows: 0,
            offset: MAGIC.len() as u64,
            output: MAGIC.into(),
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.stripe_rows += batch.num_rows() as u64;
        let mut columns = Vec::new();
        for (column, stored) in batch.columns().iter().zip(&self.stored_types) {
            columns.push(match stored {
                Some(kind) => conform(column, kind, &Arc::default())?,
                None => Arc::clone(column),
            });
        }
        let rows: ArrayRef = Arc::new(StructArray::try_new_with_length(
            self.fields.clone(),
            columns,
            None,
            batch.num_rows(),
        )?);
        self.root.write(&rows)
    }

    pub fn buffered(&self) -> usize {
        self.root.buffered()
    }

    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    /// Appends a stream and returns its stored length.
    fn emit(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.output.len();
        for block in bytes.chunks(BLOCK_SIZE) {
            let compressed = match self.codec {
                Codec::None => {
                    self.output.extend_from_slice(block);
                    continue;
                }
                Codec::Snappy => snap::raw::Encoder::new()
                    .compress_vec(block)
                    .map_err(std::io::Error::from)?,
                Codec::Zstd => zstd::bulk::compress(block, 1)?,
                Codec::Gzip => {
                    let mut encoder =
                        flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(3));
                    encoder.write_all(block)?;
                    encoder.finish()?
                }
            };
            let (stored, is_original) = if compressed.len() < block.len() {
                (&compressed[..], 0)
            } else {
                (block, 1)
            };
            self.output
                .extend_from_slice(&(stored.len() << 1 | is_original).to_le_bytes()[..3]);
            self.output.extend_from_slice(stored);
        }
        Ok((self.output.len() - start) as u64)
    }

    pub fn end_stripe(&mut self) -> Result<()> {
        if self.stripe_rows == 0 {
            return Ok(());
        }
        let mut columns = Vec::new();
        self.root
            .drain(&mut |streams, statistics| columns.push((streams, statistics)));
        let mut footer = proto::StripeFooter {
            writer_timezone: Some("UTC".into()),
            ..Default::default()
        };
        let (mut data_length, mut col_stats) = (0, Vec::new());
        for (id, (streams, statistics)) in columns.into_iter().enumerate() {
            let kind = self.footer.types[id].kind();
            for (stream, bytes) in streams
                .into_iter()
                .filter(|(stream, _)| calls_for(kind, *stream))
            {
                let length = self.emit(&bytes)?;
                data_length += length;
                footer.streams.push(proto::Stream {
                    kind: Some(stream.into()),
                    column: Some(id as u32),
                    length: Some(length),
                });
            }
            footer.columns.push(proto::ColumnEncoding {
                kind: Some(proto::column_encoding::Kind::Direct.into()),
                ..Default::default()
            });
            col_stats.push(statistics.to_proto());
            self.totals[id].add(&statistics);
        }
        let footer_length = self.emit(&footer.encode_to_vec())?;
        self.metadata
            .stripe_stats
            .push(proto::StripeStatistics { col_stats });
        self.footer.stripes.push(proto::StripeInformation {
            offset: Some(self.offset),
            index_length: Some(0),
            data_length: Some(data_length),
            footer_length: Some(footer_length),
            number_of_rows: Some(std::mem::take(&mut self.stripe_rows)),
            ..Default::default()
        });
        self.offset += data_length + footer_length;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.end_stripe()?;
        self.footer.content_length = Some(self.offset);
        self.footer.number_of_rows = Some(
            self.footer
                .stripes
                .iter()
                .map(|stripe| stripe.number_of_rows())
                .sum(),
        );
        self.footer.statistics = self.totals.iter().map(Statistics::to_proto).collect();
        let compression = match self.codec {
            Codec::None => CompressionKind::None,
            Codec::Gzip => CompressionKind::Zlib,
            Codec::Snappy => CompressionKind::Snappy,
            Codec::Zstd => CompressionKind::Zstd,
        };
        let postscript = proto::PostScript {
            metadata_length: Some(self.emit(&self.metadata.encode_to_vec())?),
            footer_length: Some(self.emit(&self.footer.encode_to_vec())?),
            compression: Some(compression.into()),
            compression_block_size: Some(BLOCK_SIZE as u64),
            version: vec![0, 12],
            writer_version: Some(6),
            magic: Some(MAGIC.into()),
            ..Default::default()
        };
        self.output.extend(postscript.encode_to_vec());
        self.output.push(postscript.encoded_len() as u8);
        Ok(self.output)
    }
}
