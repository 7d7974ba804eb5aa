//! Tells the files of a table's format from those that are plainly of another kind.
//!
//! An overwrite deletes what is in a table's folder, and must not delete what was put there by
//! mistake.

use crate::options::{FileSpec, Format, StoredAs};

/// Extensions that say how a file is compressed, and follow the one that says what it is.
const COMPRESSED: &[&str] = &[
    "gz", "gzip", "bz2", "zst", "zstd", "snappy", "deflate", "zlib", "lz4", "lzo",
];
/// Documents, code, pictures and archives, some of which would pass for delimited text.
const NOT_DATA: &[&str] = &[
    "avro", "cfg", "conf", "css", "doc", "docx", "gif", "hql", "htm", "html", "ini", "ipynb",
    "jar", "java", "jpeg", "jpg", "js", "md", "mp3", "mp4", "pdf", "png", "pptx", "py", "rs",
    "rst", "sh", "sql", "svg", "tar", "tgz", "toml", "xls", "xlsx", "xml", "yaml", "yml", "zip",
];
/// The names of notes, which have no extension or `txt`.
const NOTES: &[&str] = &["changelog", "license", "makefile", "notice", "readme"];

/// Judges whether files belong to one table.
pub struct Resemblance<'a> {
    stored_as: StoredAs,
    format: &'a Format,
    columns: usize,
}

impl<'a> Resemblance<'a> {
    pub fn new(table: FileSpec<'_>, format: &'a Format) -> Self {
        Self {
            stored_as: table.stored_as,
            format,
            columns: table.columns.len(),
        }
    }

    /// Whether a file is of the format. `None` if its name doesn't tell. `is_ours` says that this
    /// product wrote it.
    pub fn by_name(&self, key: &str, is_ours: bool) -> Option<bool> {
        let name = key.rsplit('/').next().unwrap_or(key).to_lowercase();
        let (stem, extensions) = name.split_once('.').unwrap_or((&name, ""));
        if NOTES.contains(&stem) && matches!(extensions, "" | "txt") {
            return Some(false);
        }
        let extension = extensions
            .rsplit('.')
            .find(|extension| !COMPRESSED.contains(extension))?;
        if self
            .stored_as
            .registration()
            .extensions
            .contains(&extension)
        {
            return Some(true);
        }
        // Such a format is recognized by its content, whatever its files are called.
        if self.format.has_signature() {
            return None;
        }
        if is_ours && extension == "txt" {
            return Some(true);
        }
        self.is_of_other_kind(extension).then_some(false)
    }

    fn is_of_other_kind(&self, extension: &str) -> bool {
        let is_other_format = |other: StoredAs| {
            let other = other.registration();
            // A table of one column reads any text as lines.
            other.extensions.contains(&extension) && (!other.is_text || self.columns > 1)
        };
        NOT_DATA.contains(&extension) || StoredAs::all().any(is_other_format)
    }

    /// Whether a file that starts with these bytes may be of the format.
    pub fn by_content(&self, key: &str, head: &[u8]) -> bool {
        self.format.may_start_file(head, key, self.columns)
    }
}
