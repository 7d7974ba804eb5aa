//! Delimited text: CSV, TSV and Hive's TEXTFILE.
//!
//! Seven SerDes and storage handlers read such text, each with its own defaults. [`options`] turns
//! any of them into one [`Syntax`], which is all that the rest of this folder knows.

mod header;
mod infer;
mod nested;
mod options;
mod reader;
mod serdes;
mod splitter;
mod text_format;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use mct_common::error::{Result, bail};
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_format_core::guess::Guess;
use mct_format_core::text::{self, Framer, TextDecoder, TextEncoder, TextOptions, plain_head};
use mct_format_core::{
    BlockReader, Codec, FileDecoder, FileEncoder, FileFormat, FormatFingerprint, ReadPlan, Source,
    WriteOptions,
};
use mct_storage::{FileRef, Folder};
use serde::Serialize;
pub(crate) use serdes::{CSV, CSV_HANDLER, MULTI_DELIMIT, OPEN_CSV, TEXTFILE, TSV, TSV_HANDLER};

use self::options::{Dialect, Syntax};

/// Few values take more bytes than this as text.
const MAX_TYPICAL_WIDTH: usize = 12;

/// Delimited text, with one table's options.
#[derive(Debug, Clone)]
struct DelimitedFormat {
    syntax: Syntax,
    text: TextOptions,
}

#[async_trait]
impl FileFormat for DelimitedFormat {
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
        // DataFusion couldn't read Hive's nested values back.
        if options.reading.rules.follows_arrow
            && let Some(column) = options
                .reading
                .columns
                .iter()
                .find(|column| column.kind.is_nested())
        {
            bail!(
                Invalid,
                "column {}: delimited text can't hold the type {}",
                column.name,
                column.kind
            );
        }
        Ok(Box::new(TextEncoder::new(self, options)))
    }

    fn check_columns(&self, columns: &[Column]) -> Result<()> {
        for column in columns {
            if nested::separators_needed(&column.kind.arrow()) > self.syntax.nested.len() {
                bail!(
                    Invalid,
                    "column {} is nested more deeply than delimited text allows",
                    column.name
                );
            }
        }
        Ok(())
    }

    async fn infer(&self, plan: &Arc<ReadPlan>, folder: &Folder, file: &FileRef) -> Result<Guess> {
        infer::infer(self, plan, folder, file).await
    }

    fn may_start_file(&self, head: &[u8], name: &str, columns: usize) -> bool {
        let head = plain_head(head, name, &self.text);
        if head.trim_ascii().is_empty() {
            return true;
        }
        let Syntax {
            delimiter,
            other_delimiter,
            ..
        } = &self.syntax;
        let is_binary = head.contains(&0) && !delimiter.contains(&0);
        let is_in_head = |delimiter: &Vec<u8>| memchr::memmem::find(&head, delimiter).is_some();
        let has_fields = is_in_head(delimiter) || other_delimiter.as_ref().is_some_and(is_in_head);
        // Old files may have been written when the table had one column, but notes are not rows.
        let is_prose = !has_fields && columns > 1 && name.to_lowercase().ends_with(".txt");
        !is_binary && !is_prose
    }

    fn has_signature(&self) -> bool {
        false
    }

    fn stored_width(&self, _column: &Column, width_in_memory: usize) -> usize {
        ",".len() + width_in_memory.min(MAX_TYPICAL_WIDTH)
    }

    fn fingerprint(&self) -> Result<FormatFingerprint> {
        // Every field is named, so that a new one has to be thought of here. Those left out follow
        // from the rest of the table's fingerprint.
        let Syntax {
            dialect,
            delimiter,
            other_delimiter: _,
            nested,
            quoting,
            escape,
            escape_line_ends,
            null,
            quoted_null: _,
            any_width,
            last_column_takes_rest,
            skip_blank_lines,
        } = &self.syntax;
        self.text.fingerprint(StoredSyntax::Delimited {
            dialect: match dialect {
                Dialect::Csv => "Csv",
                Dialect::Handler => "Handler",
                Dialect::OpenCsv => "OpenCsv",
                Dialect::LazySimple => "LazySimple",
            },
            delimiter,
            nested,
            quoting: quoting.map(|quoting| StoredQuoting {
                quote: quoting.quote,
                escape: quoting.escape,
            }),
            escape: *escape,
            escape_line_ends: *escape_line_ends,
            null: null.as_deref(),
            any_width: *any_width,
            last_column_takes_rest: *last_column_takes_rest,
            skip_blank_lines: *skip_blank_lines,
        })
    }
}

/// The form of a [`Syntax`] in a fingerprint, which can never change.
#[derive(Serialize)]
enum StoredSyntax<'a> {
    Delimited {
        dialect: &'static str,
        delimiter: &'a [u8],
        nested: &'a [u8],
        quoting: Option<StoredQuoting>,
        escape: Option<u8>,
        escape_line_ends: bool,
        null: Option<&'a [u8]>,
        any_width: bool,
        last_column_takes_rest: bool,
        skip_blank_lines: Option<bool>,
    },
}

#[derive(Serialize)]
struct StoredQuoting {
    quote: u8,
    escape: Option<u8>,
}
