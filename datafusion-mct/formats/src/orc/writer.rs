//! Writes an ORC file of any of a table's types.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use mct_common::error::Result;
use mct_common::types::{Column, ColumnType};
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, CalendarKind, CompressionKind};
use prost::Message;

use super::OUR_WRITER;
use super::write_column::{ColumnWriter, Statistics};
use crate::options::Codec;

const BLOCK_SIZE: usize = 256 << 10;
const MAGIC: &str = "ORC";

pub struct OrcWriter {
    codec: Codec,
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
fn declare(kind: &ColumnType, types: &mut Vec<proto::Type>) -> ColumnWriter {
    use ColumnType as T;
    let (mut declared, mut inner) = (proto::Type::default(), Vec::new());
    let orc_kind = match kind {
        T::Boolean => Kind::Boolean,
        T::Tinyint => Kind::Byte,
        T::Smallint => Kind::Short,
        T::Int => Kind::Int,
        T::Bigint => Kind::Long,
        T::Float => Kind::Float,
        T::Double => Kind::Double,
        T::String | T::Varchar(_) | T::Char(_) => Kind::String,
        T::Binary | T::Arrow(_) => Kind::Binary,
        T::Date => Kind::Date,
        T::Datetime | T::Timestamp | T::TimestampNanos => Kind::Timestamp,
        T::Decimal(precision, scale) => {
            (declared.precision, declared.scale) = (Some((*precision).into()), Some(*scale as u32));
            Kind::Decimal
        }
        T::Array(item) => {
            inner.push(&**item);
            Kind::List
        }
        T::Map(key, value) => {
            inner.extend([&**key, &**value]);
            Kind::Map
        }
        T::Struct(members) => {
            declared.field_names = members.iter().map(|member| member.name.clone()).collect();
            inner.extend(members.iter().map(|member| &member.kind));
            Kind::Struct
        }
    };
    declared.set_kind(orc_kind);
    let (id, mut writer) = (types.len(), ColumnWriter::default());
    types.push(declared);
    for kind in inner {
        let child = types.len() as u32;
        types[id].subtypes.push(child);
        writer.children.push(declare(kind, types));
    }
    writer
}

/// Some readers fail on a stream that the type calls for and the stripe leaves out, even an empty one.
fn calls_for(kind: Kind, stream: StreamKind) -> bool {
    match stream {
        StreamKind::Data => !matches!(kind, Kind::List | Kind::Map | Kind::Struct),
        StreamKind::Length => matches!(kind, Kind::String | Kind::Binary | Kind::List | Kind::Map),
        StreamKind::Secondary => matches!(kind, Kind::Decimal | Kind::Timestamp),
        _ => true,
    }
}

impl OrcWriter {
    pub fn new(columns: &[Column], codec: Codec) -> Self {
        let mut footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            row_index_stride: Some(0),
            ..Default::default()
        };
        footer.writer = Some(OUR_WRITER);
        footer.set_calendar(CalendarKind::ProlepticGregorian);
        let root = declare(&ColumnType::Struct(columns.into()), &mut footer.types);
        let totals = vec![Statistics::default(); footer.types.len()];
        Self {
            codec,
            root,
            footer,
            metadata: Default::default(),
            totals,
            stripe_rows: 0,
            offset: MAGIC.len() as u64,
            output: MAGIC.into(),
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.stripe_rows += batch.num_rows() as u64;
        self.root
            .write(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef))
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
