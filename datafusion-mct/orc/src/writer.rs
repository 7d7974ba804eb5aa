//! Writes an ORC file of any of a table's types.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use mct_common::error::Result;
use mct_common::types::{Column, ColumnType};
use mct_format_core::value::conform;
use mct_format_core::{Codec, FileEncoder};
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, CalendarKind, CompressionKind};
use prost::Message;

use crate::write_column::ColumnWriter;
use crate::write_statistics::Statistics;
use crate::write_types::{declare, stored_type};
use crate::{BLOCK_HEADER_BYTES, DEFAULT_BLOCK_BYTES, MAGIC, OUR_WRITER};

/// The version of the format that every reader knows.
const FORMAT_VERSION: [u32; 2] = [0, 12];
/// Writers other than Java's number their own versions from here.
const WRITER_VERSION: u32 = 6;
/// These levels give up a little size for much speed.
const ZSTD_LEVEL: i32 = 1;
const ZLIB_LEVEL: u32 = 3;

pub(crate) struct OrcEncoder {
    codec: Codec,
    /// The columns as they are stored.
    fields: Fields,
    /// Holds the current stripe, as a struct of all columns.
    root: ColumnWriter,
    stripe_rows: u64,
    footer: proto::Footer,
    /// The statistics of each finished stripe.
    metadata: proto::Metadata,
    /// The statistics of all of those, for each type id.
    totals: Vec<Statistics>,
    /// The length of the header and the finished stripes.
    offset: u64,
    output: Vec<u8>,
}

impl OrcEncoder {
    pub fn new(columns: &[Column], codec: Codec) -> Result<Self> {
        let mut footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            // There is no index of the rows in a stripe.
            row_index_stride: Some(0),
            writer: Some(OUR_WRITER),
            calendar: Some(CalendarKind::ProlepticGregorian.into()),
            ..Default::default()
        };
        let fields: Fields = columns
            .iter()
            .map(|column| Field::new(&column.name, stored_type(&column.kind), true))
            .collect();
        let root = declare(&DataType::Struct(fields.clone()), &mut footer.types)?;
        let totals = vec![Statistics::default(); footer.types.len()];
        Ok(Self {
            codec,
            fields,
            root,
            stripe_rows: 0,
            footer,
            metadata: Default::default(),
            totals,
            offset: MAGIC.len() as u64,
            output: MAGIC.into(),
        })
    }

    /// Appends a stream, compressed a block at a time, and returns its stored length.
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.output.len();
        for block in bytes.chunks(DEFAULT_BLOCK_BYTES) {
            let Some(compressed) = compress(self.codec, block)? else {
                self.output.extend_from_slice(block);
                continue;
            };
            let is_uncompressed = compressed.len() >= block.len();
            let stored = if is_uncompressed { block } else { &compressed };
            let header = stored.len() << 1 | usize::from(is_uncompressed);
            self.output
                .extend_from_slice(&header.to_le_bytes()[..BLOCK_HEADER_BYTES]);
            self.output.extend_from_slice(stored);
        }
        Ok((self.output.len() - start) as u64)
    }
}

impl FileEncoder for OrcEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut columns = Vec::new();
        for (column, field) in batch.columns().iter().zip(&self.fields) {
            let stored = ColumnType::Arrow(field.data_type().clone());
            columns.push(conform(column, &stored, &Arc::default())?);
        }
        let rows: ArrayRef = Arc::new(StructArray::try_new_with_length(
            self.fields.clone(),
            columns,
            None,
            batch.num_rows(),
        )?);
        self.stripe_rows += batch.num_rows() as u64;
        self.root.write(&rows)
    }

    fn buffered(&self) -> usize {
        self.root.buffered()
    }

    fn pending_size(&self) -> usize {
        self.root.buffered()
    }

    fn end_group(&mut self) -> Result<()> {
        if self.stripe_rows == 0 {
            return Ok(());
        }
        let mut columns = Vec::new();
        self.root.finish_stripe(&mut columns);
        let mut footer = proto::StripeFooter {
            writer_timezone: Some("UTC".into()),
            ..Default::default()
        };
        let mut data_length = 0;
        let mut col_stats = Vec::new();
        for (id, column) in columns.into_iter().enumerate() {
            for (kind, bytes) in column.streams {
                if !has_stream(self.footer.types[id].kind(), kind) {
                    continue;
                }
                let length = self.append(&bytes)?;
                data_length += length;
                footer.streams.push(proto::Stream {
                    kind: Some(kind.into()),
                    column: Some(id as u32),
                    length: Some(length),
                });
            }
            footer.columns.push(proto::ColumnEncoding {
                kind: Some(EncodingKind::Direct.into()),
                ..Default::default()
            });
            col_stats.push(column.statistics.to_proto());
            self.totals[id].merge(column.statistics);
        }
        let footer_length = self.append(&footer.encode_to_vec())?;
        self.metadata
            .stripe_stats
            .push(proto::StripeStatistics { col_stats });
        self.footer.stripes.push(proto::StripeInformation {
            offset: Some(self.offset),
            index_length: Some(0),
            data_length: Some(data_length),
            footer_length: Some(footer_length),
            number_of_rows: Some(self.stripe_rows),
            ..Default::default()
        });
        self.stripe_rows = 0;
        self.offset += data_length + footer_length;
        Ok(())
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        self.end_group()?;
        let rows = self
            .footer
            .stripes
            .iter()
            .map(|stripe| stripe.number_of_rows())
            .sum();
        self.footer.number_of_rows = Some(rows);
        self.footer.content_length = Some(self.offset);
        self.footer.statistics = self.totals.iter().map(Statistics::to_proto).collect();
        let metadata_length = self.append(&self.metadata.encode_to_vec())?;
        let footer_length = self.append(&self.footer.encode_to_vec())?;
        let compression = match self.codec {
            Codec::None => CompressionKind::None,
            Codec::Gzip => CompressionKind::Zlib,
            Codec::Snappy => CompressionKind::Snappy,
            Codec::Zstd => CompressionKind::Zstd,
        };
        let postscript = proto::PostScript {
            metadata_length: Some(metadata_length),
            footer_length: Some(footer_length),
            compression: Some(compression.into()),
            compression_block_size: Some(DEFAULT_BLOCK_BYTES as u64),
            version: FORMAT_VERSION.into(),
            writer_version: Some(WRITER_VERSION),
            magic: Some(MAGIC.into()),
            ..Default::default()
        };
        self.output.extend(postscript.encode_to_vec());
        self.output.push(postscript.encoded_len() as u8);
        Ok(self.output)
    }
}

/// Whether a type calls for a stream. Some readers fail if the stripe leaves it out, even when it
/// is empty.
fn has_stream(kind: Kind, stream: StreamKind) -> bool {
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

/// `None` in a file without compression, whose streams have no blocks.
fn compress(codec: Codec, block: &[u8]) -> std::io::Result<Option<Vec<u8>>> {
    Ok(Some(match codec {
        Codec::None => return Ok(None),
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(block)?,
        Codec::Zstd => zstd::bulk::compress(block, ZSTD_LEVEL)?,
        Codec::Gzip => {
            let mut encoder = flate2::write::DeflateEncoder::new(
                Vec::new(),
                flate2::Compression::new(ZLIB_LEVEL),
            );
            encoder.write_all(block)?;
            encoder.finish()?
        }
    }))
}
