//! ORC, on the protobuf definitions of `orc-rust`.
//!
//! That crate's decoders are not used: a corrupt length or type tree makes them abort the process,
//! which no caller can catch, and they know neither offset zones such as `GMT+08:00` nor the hybrid
//! calendar. Here memory grows only with bytes that the file really has.
//!
//! A file is stripes of rows, then a tail. In a stripe each column has a few byte streams, most of
//! them encoded as runs. Every type, nested or not, has an id, and is a column of its own.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod column;
mod file;
mod runs;
mod statistics;
mod stream;
mod stripe;
mod tail;
mod types;
mod values;
mod write_column;
mod write_runs;
mod write_statistics;
mod write_types;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use mct_common::error::{Error, Result, error};
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_format_core::columnar::{self, ColumnarDecoder, ColumnarFile};
use mct_format_core::guess::Guess;
use mct_format_core::{
    Codec, Declaration, Fetched, FileDecoder, FileEncoder, FileFormat, Format, FormatFingerprint,
    FormatSettings, ReadPlan, Registration, Switch, WriteOptions, contain,
};
use mct_storage::{FileRef, Folder};
use serde::Serialize;

use self::file::OrcFile;
use self::tail::Tail;
use self::writer::OrcEncoder;

/// Hive's property that matches columns by position.
const POSITIONAL_EVOLUTION: &str = "orc.force.positional.evolution";

/// ORC's entry in the list of formats.
pub const ORC: Registration = Registration {
    stored_name: "orc",
    name: "orc",
    keywords: &["ORC", "ORCFILE"],
    classes: &["org.apache.hadoop.hive.ql.io.orc.OrcSerde"],
    input_formats: &["OrcInputFormat"],
    declaration: Declaration::Keyword,
    is_text: false,
    extensions: &["orc"],
    written_extension: "orc",
    spark_provider: "orc",
    takes_spark_options: false,
    ignored_properties: &[],
    switches: &[Switch {
        key: "orc.column.index.access",
        sets: POSITIONAL_EVOLUTION,
        to: "true",
    }],
    parse: OrcFormat::parse,
};

/// A file starts with this, and its postscript repeats it.
const MAGIC: &str = "ORC";
/// Timestamps count from 2015-01-01 00:00 in the writer's zone.
const EPOCH_SECONDS: i64 = 1_420_070_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_MILLI: i64 = 1_000_000;
/// A block's header has its length, shifted up by a bit that says whether it is left uncompressed.
const BLOCK_HEADER_BYTES: usize = 3;
/// The size of a block before compression, unless the postscript gives another.
const DEFAULT_BLOCK_BYTES: usize = 256 << 10;

/// The id by which a footer names the program that wrote it.
const JAVA_WRITER: u32 = 0;
/// The format reserves small writer ids for its own list of implementations.
const OUR_WRITER: u32 = u32::MAX >> 1;

/// ORC, with one table's options.
#[derive(Debug)]
struct OrcFormat {
    /// Whether a file's columns match the table's by position. `None` leaves that to each file's
    /// column names.
    by_position: Option<bool>,
}

impl OrcFormat {
    fn parse(settings: FormatSettings<'_>) -> Result<Format> {
        let properties = settings.properties;
        let chosen = properties.choice(
            &["mcfed.orc.schema.resolution"],
            &[("position", true), ("name", false)],
        )?;
        let forced = properties
            .flag(POSITIONAL_EVOLUTION)?
            .filter(|&forced| forced);
        Ok(Arc::new(Self {
            by_position: chosen.or(forced),
        }))
    }

    /// `fetched` holds at least the file's tail.
    fn parse_file(&self, plan: &Arc<ReadPlan>, fetched: Fetched) -> Result<ColumnarFile> {
        let file = OrcFile::new(plan, self, Tail::parse(&fetched)?)?;
        Ok(ColumnarFile::new(plan, file, fetched))
    }
}

#[async_trait]
impl FileFormat for OrcFormat {
    fn decoder(self: Arc<Self>, plan: &Arc<ReadPlan>) -> Box<dyn FileDecoder> {
        Box::new(ColumnarDecoder::new(plan, move |plan, bytes| {
            self.parse_file(plan, bytes)
        }))
    }

    fn is_columnar(&self) -> bool {
        true
    }

    async fn open_columnar(
        &self,
        plan: &Arc<ReadPlan>,
        folder: &Folder,
        file: &FileRef,
        _cache: Option<&FileMetadataCache>,
    ) -> Result<ColumnarFile> {
        let fetched = Fetched::tail_of(folder, file, Tail::length).await?;
        contain(|| self.parse_file(plan, fetched))
    }

    fn write_codec(&self, properties: &Properties) -> Result<Codec> {
        Codec::named_by(properties, &["orc.compress", "mcfed.orc.compress"])
    }

    fn encoder(self: Arc<Self>, options: &WriteOptions) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(OrcEncoder::new(
            &options.reading.columns,
            options.codec,
        )?))
    }

    async fn infer(&self, plan: &Arc<ReadPlan>, folder: &Folder, file: &FileRef) -> Result<Guess> {
        self.open_columnar(plan, folder, file, None)
            .await?
            .row_type()
    }

    fn may_start_file(&self, head: &[u8], _name: &str, _columns: usize) -> bool {
        head.starts_with(MAGIC.as_bytes())
    }

    fn stored_width(&self, _column: &Column, width_in_memory: usize) -> usize {
        columnar::stored_width(width_in_memory)
    }

    fn file_overhead(&self, columns: usize) -> u64 {
        columnar::file_overhead(columns)
    }

    fn fingerprint(&self) -> Result<FormatFingerprint> {
        #[derive(Serialize)]
        enum Stored {
            Orc { by_position: Option<bool> },
        }
        FormatFingerprint::new(&Stored::Orc {
            by_position: self.by_position,
        })
    }
}

fn corrupt(what: impl std::fmt::Display) -> Error {
    error!(BadData, "the ORC file is corrupt or cut off: {what}")
}
