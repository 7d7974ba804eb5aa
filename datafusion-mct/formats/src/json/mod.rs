//! JSON: one object a line, pretty-printed objects, or one array of objects.

mod framing;
mod infer;
mod reader;
mod syntax;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, bail};
use mct_common::properties::{Properties, keys};
use mct_common::types::Column;
use mct_format_core::guess::Guess;
use mct_format_core::text::{
    self, Framer, Header, LineEnd, NamedCells, RecordReader, TextDecoder, TextEncoder, TextFormat,
    TextInput, TextOptions, plain_head,
};
use mct_format_core::value::arrow_types::contains_type;
use mct_format_core::{
    Block, BlockReader, Codec, Declaration, FileDecoder, FileEncoder, FileFormat, Format,
    FormatFingerprint, FormatSettings, ReadPlan, Registration, Source, Switch, WriteOptions,
    first_block,
};
use mct_storage::{FileRef, Folder};

pub(crate) const JSON: Registration = Registration {
    stored_name: "json",
    name: "json",
    keywords: &["JSON", "JSONFILE", "NDJSON"],
    classes: &[
        "org.apache.hive.hcatalog.data.JsonSerDe",
        "org.apache.hadoop.hive.serde2.JsonSerDe",
        "org.apache.hadoop.hive.contrib.serde2.JsonSerde",
        "org.openx.data.jsonserde.JsonSerDe",
    ],
    input_formats: &[],
    declaration: Declaration::Keyword,
    is_text: true,
    extensions: &["json", "jsonl", "ndjson"],
    written_extension: "json",
    spark_provider: "json",
    takes_spark_options: false,
    ignored_properties: &[],
    switches: &[Switch {
        key: "use.null.for.invalid.data",
        sets: keys::BAD_VALUE,
        to: "null",
    }],
    parse: JsonFormat::parse,
};

/// Few values take more bytes than this as JSON.
const MAX_TYPICAL_WIDTH: usize = 16;

/// JSON, with one table's options.
#[derive(Debug)]
struct JsonFormat {
    text: TextOptions,
}

impl JsonFormat {
    fn parse(settings: FormatSettings<'_>) -> Result<Format> {
        Ok(Arc::new(Self {
            text: TextOptions::parse(settings.properties, Header::Lines(0))?,
        }))
    }
}

#[async_trait]
impl FileFormat for JsonFormat {
    fn decoder(self: Arc<Self>, plan: &Arc<ReadPlan>) -> Box<dyn FileDecoder> {
        Box::new(TextDecoder::new(self, plan))
    }

    fn split(
        self: Arc<Self>,
        plan: &Arc<ReadPlan>,
        source: Source,
        name: &str,
        block_bytes: usize,
    ) -> Result<Box<dyn BlockReader>> {
        Ok(Box::new(Framer::of_source(
            self,
            plan,
            source,
            name,
            block_bytes,
        )?))
    }

    fn write_codec(&self, properties: &Properties) -> Result<Codec> {
        text::write_codec(properties)
    }

    fn encoder(self: Arc<Self>, options: &WriteOptions) -> Result<Box<dyn FileEncoder>> {
        for field in options.schema.fields() {
            if contains_type(field.data_type(), |inner| {
                matches!(inner, DataType::Union(..))
            }) {
                bail!(
                    Invalid,
                    "column {}: JSON can't hold the type {}",
                    field.name(),
                    field.data_type()
                );
            }
        }
        Ok(Box::new(TextEncoder::new(self, options)))
    }

    async fn infer(&self, plan: &Arc<ReadPlan>, folder: &Folder, file: &FileRef) -> Result<Guess> {
        match first_block(plan, folder, file).await? {
            Some(block) => infer::guess_rows(&block),
            None => Ok(Guess::Nothing),
        }
    }

    fn may_start_file(&self, head: &[u8], name: &str, _columns: usize) -> bool {
        matches!(
            plain_head(head, name, &self.text).trim_ascii_start(),
            [] | [b'{' | b'[', ..]
        )
    }

    fn stored_width(&self, column: &Column, width_in_memory: usize) -> usize {
        column.name.len() + r#""":,"#.len() + width_in_memory.min(MAX_TYPICAL_WIDTH)
    }

    fn fingerprint(&self) -> Result<FormatFingerprint> {
        self.text.fingerprint("Json")
    }
}

impl TextFormat for JsonFormat {
    fn options(&self) -> &TextOptions {
        &self.text
    }

    fn read_preamble(&self, _plan: &ReadPlan, input: &mut TextInput) -> Result<()> {
        framing::open_array(input)
    }

    fn last_record_end(&self, block: &Block, limit: usize) -> Option<usize> {
        framing::last_object_end(block, limit)
    }

    fn without_trailer(&self, block: &Block) -> Result<usize> {
        framing::close_array(block)
    }

    fn record_reader(&self, plan: &Arc<ReadPlan>) -> Box<dyn RecordReader> {
        Box::new(reader::JsonReader::new(plan))
    }

    fn write_record(
        &self,
        columns: &[NamedCells<'_>],
        row: usize,
        _line_end: &LineEnd,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        writer::write_object(columns, row, out)
    }
}
