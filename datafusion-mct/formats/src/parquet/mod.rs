//! Parquet.
//!
//! Arrow's reader decodes all values. For large groups of flat columns, the NULLs and dictionary
//! keys are read here instead, so that a filter tests each distinct value once and only its rows
//! are built. [`mod@file`] makes that choice, and [`filtered_reader`] with the modules that it uses
//! carries it out.

mod encoder;
mod file;
mod filtered_reader;
mod flat_column;
mod hints;
mod hybrid;
mod mapping;
mod metadata;
mod page_slice;
mod source;
mod statistics;
mod times;
mod trusted_writers;
mod value_decoder;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
pub(crate) use encoder::ParquetEncoder;
use mct_common::error::Result;
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_format_core::columnar::{self, ColumnarDecoder, ColumnarFile, Matching};
use mct_format_core::guess::Guess;
use mct_format_core::{
    Codec, Declaration, Fetched, FileDecoder, FileEncoder, FileFormat, Format, FormatFingerprint,
    FormatSettings, ReadPlan, Registration, WriteOptions, contain,
};
use mct_storage::{FileRef, Folder};
pub use metadata::parquet_tail;
use serde::Serialize;

use self::file::ParquetFile;
use self::mapping::MappingCache;
use self::metadata::Metadata;

pub(crate) const PARQUET: Registration = Registration {
    stored_name: "parquet",
    name: "parquet",
    keywords: &["PARQUET", "PARQUETFILE"],
    classes: &[
        "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
        "parquet.hive.serde.ParquetHiveSerDe",
    ],
    input_formats: &["MapredParquetInputFormat", "DeprecatedParquetInputFormat"],
    declaration: Declaration::Keyword,
    is_text: false,
    extensions: &["parquet", "parq", "pq"],
    written_extension: "parquet",
    spark_provider: "parquet",
    takes_spark_options: false,
    ignored_properties: &[],
    switches: &[],
    parse: ParquetFormat::parse,
};

/// A file starts and ends with this.
const MAGIC: &[u8; 4] = b"PAR1";

/// The format of compacted copies, whose columns are those of their table in order.
pub fn parquet_by_position() -> Format {
    Arc::new(ParquetFormat { by_position: true })
}

/// Parquet, with one table's options.
#[derive(Debug, Default)]
pub(crate) struct ParquetFormat {
    /// Whether a file's columns match the table's by position, and not by name.
    by_position: bool,
}

impl ParquetFormat {
    fn parse(settings: FormatSettings<'_>) -> Result<Format> {
        let by_position = settings.properties.flag("parquet.column.index.access")?;
        Ok(Arc::new(Self {
            by_position: by_position.unwrap_or(false),
        }))
    }

    fn matching(&self) -> Matching {
        if self.by_position {
            Matching::ByPosition
        } else {
            Matching::ByName {
                alternative: "'parquet.column.index.access' = 'true'",
            }
        }
    }

    /// Opens a file that was fetched whole.
    pub(crate) fn parse_file(
        &self,
        plan: &Arc<ReadPlan>,
        bytes: Fetched,
        mappings: &mut MappingCache,
    ) -> Result<ColumnarFile> {
        let file = ParquetFile::new(plan, self.matching(), Metadata::parse(&bytes)?, mappings)?;
        Ok(ColumnarFile::new(plan, file, bytes))
    }
}

#[async_trait]
impl FileFormat for ParquetFormat {
    fn decoder(self: Arc<Self>, plan: &Arc<ReadPlan>) -> Box<dyn FileDecoder> {
        let mut mappings = MappingCache::default();
        Box::new(ColumnarDecoder::new(plan, move |plan, bytes| {
            self.parse_file(plan, bytes, &mut mappings)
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
        cache: Option<&FileMetadataCache>,
    ) -> Result<ColumnarFile> {
        // With no column to read, only reading the footer again would notice that the file has
        // changed.
        let cache = cache.filter(|_| !plan.projection.is_empty());
        let (metadata, tail) = Metadata::load(folder, file, cache).await?;
        let file = contain(|| {
            ParquetFile::new(
                plan,
                self.matching(),
                metadata,
                &mut MappingCache::default(),
            )
        })?;
        Ok(ColumnarFile::new(plan, file, tail))
    }

    fn write_codec(&self, properties: &Properties) -> Result<Codec> {
        Codec::named_by(
            properties,
            &["parquet.compression", "mcfed.parquet.compression"],
        )
    }

    fn encoder(self: Arc<Self>, options: &WriteOptions) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(ParquetEncoder::for_table(options)?))
    }

    async fn infer(&self, plan: &Arc<ReadPlan>, folder: &Folder, file: &FileRef) -> Result<Guess> {
        self.open_columnar(plan, folder, file, None)
            .await?
            .row_type()
    }

    fn may_start_file(&self, head: &[u8], _name: &str, _columns: usize) -> bool {
        head.starts_with(MAGIC)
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
            Parquet { by_position: bool },
        }
        FormatFingerprint::new(&Stored::Parquet {
            by_position: self.by_position,
        })
    }
}
