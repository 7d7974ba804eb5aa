//! Tells the files of a table's format from those that are plainly of another kind.

use super::text::plain_head;
use crate::options::{FileSpec, Format, Text};

const COMPRESSED: [&str; 10] = [
    "gz", "gzip", "bz2", "zst", "zstd", "snappy", "deflate", "zlib", "lz4", "lzo",
];
const PARQUET: &[&str] = &["parquet", "parq", "pq"];
const ORC: &[&str] = &["orc"];
const JSON: &[&str] = &["json", "jsonl", "ndjson"];
const DELIMITED: &[&str] = &["csv", "tsv", "psv", "tbl"];
/// Documents, code, pictures and archives, some of which would pass for delimited text.
const NOT_DATA: &[&str] = &[
    "avro", "cfg", "conf", "css", "doc", "docx", "gif", "hql", "htm", "html", "ini", "ipynb",
    "jar", "java", "jpeg", "jpg", "js", "md", "mp3", "mp4", "pdf", "png", "pptx", "py", "rs",
    "rst", "sh", "sql", "svg", "tar", "tgz", "toml", "xls", "xlsx", "xml", "yaml", "yml", "zip",
];

const NOTES: [&str; 5] = ["changelog", "license", "makefile", "notice", "readme"];

pub struct Resemblance<'a> {
    format: &'a Format,
    columns: usize,
}

impl<'a> Resemblance<'a> {
    pub fn new(table: FileSpec<'_>, format: &'a Format) -> Self {
        Self {
            format,
            columns: table.columns.len(),
        }
    }

    /// Whether a file is of the format. `None` if its name doesn't tell. `is_ours` says that this product wrote it.
    pub fn by_name(&self, key: &str, is_ours: bool) -> Option<bool> {
        let name = key.rsplit('/').next().unwrap_or(key).to_lowercase();
        let (stem, extensions) = name.split_once('.').unwrap_or((&name, ""));
        if NOTES.contains(&stem) && matches!(extensions, "" | "txt") {
            return Some(false);
        }
        let extension = extensions
            .rsplit('.')
            .find(|extension| !COMPRESSED.contains(extension))?;
        let own = match self.format {
            Format::Parquet { .. } => PARQUET,
            Format::Orc { .. } => ORC,
            Format::Text(Text::Json, _) => JSON,
            Format::Text(Text::Delimited(_), _) => DELIMITED,
        };
        if own.contains(&extension) || (own == DELIMITED && is_ours && extension == "txt") {
            return Some(true);
        }
        // The other formats are recognized by their content, whatever they are called.
        let is_other = [PARQUET, ORC, NOT_DATA]
            .iter()
            .any(|kind| kind.contains(&extension));
        // A table of one column reads JSON as lines.
        let is_other = is_other || (JSON.contains(&extension) && self.columns > 1);
        (own == DELIMITED && is_other).then_some(false)
    }

    /// Whether a file that starts with these bytes may be of the format.
    pub fn by_content(&self, key: &str, head: &[u8]) -> bool {
        let (text, options) = match self.format {
            Format::Parquet { .. } => return head.starts_with(b"PAR1"),
            Format::Orc { .. } => return head.starts_with(b"ORC"),
            Format::Text(text, options) => (text, options),
        };
        let head = plain_head(head, key, options);
        let Some(first) = head.trim_ascii_start().first() else {
            return true;
        };
        match text {
            Text::Json => matches!(first, b'{' | b'['),
            Text::Delimited(delimited) => {
                let is_binary = head.contains(&0) && !delimited.delimiter.contains(&0);
                let mut delimiters =
                    std::iter::once(&delimited.delimiter).chain(&delimited.other_delimiter);
                let has_fields =
                    delimiters.any(|delimiter| memchr::memmem::find(&head, delimiter).is_some());
                // Old files may have been written when the table had one column, but notes are not rows.
                let is_prose =
                    !has_fields && self.columns > 1 && key.to_lowercase().ends_with(".txt");
                !is_binary && !is_prose
            }
        }
    }
}
