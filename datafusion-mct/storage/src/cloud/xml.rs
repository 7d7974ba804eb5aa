//! Parses a list response straight into columns: S3's form, which OSS and GCS share, and Azure's.
//!
//! These documents nest no markup inside values, so every value is the text before a closing tag.
//! A scan for tags is therefore enough.

use std::borrow::Cow;

use chrono::DateTime;
use mct_common::error::{Error, Result, bail, error};
use memchr::memchr;
use percent_encoding::percent_decode_str;

use crate::bucket::ListResponse;
use crate::file_list::{FileListBuilder, Listed};

/// Keys and folders come back relative to `root`.
pub(super) fn parse(body: &[u8], root: &str) -> Result<ListResponse> {
    let mut rest = simdutf8::basic::from_utf8(body).map_err(|_| malformed())?;
    let mut parser = Parser {
        root,
        ..Parser::default()
    };
    while let Some(open) = memchr(b'<', rest.as_bytes()) {
        let close = open + memchr(b'>', &rest.as_bytes()[open..]).ok_or_else(malformed)?;
        parser.on_tag(&rest[open + 1..close], &rest[..open])?;
        rest = &rest[close + 1..];
    }
    parser.finish()
}

/// The fields of the file or folder that is being read.
#[derive(Default)]
struct Entry<'a> {
    key: Option<Cow<'a, str>>,
    size: Option<u64>,
    kind: Option<&'a str>,
    modified_micros: Option<i64>,
    storage_class: Option<&'a str>,
    etag: Option<Cow<'a, str>>,
    is_folder: bool,
}

#[derive(Default)]
struct Parser<'a> {
    root: &'a str,
    files: FileListBuilder,
    folders: Vec<String>,
    next_token: Option<String>,
    is_hierarchical: bool,
    is_truncated: bool,
    /// Whether the document's last tag has been seen.
    is_complete: bool,
    entry: Entry<'a>,
    /// The last `<Prefix>`, which in S3's form names a folder.
    prefix: Option<Cow<'a, str>>,
    /// Azure percent-encodes a name that XML can't hold, and says so in its opening tag.
    is_name_encoded: bool,
    /// Files are often written together, so the last time parsed is likely to be the next one too.
    last_time_text: &'a str,
    last_time_micros: Option<i64>,
}

impl<'a> Parser<'a> {
    /// Takes what is between `<` and `>`, and the text since the tag before.
    #[inline]
    fn on_tag(&mut self, tag: &str, text: &'a str) -> Result<()> {
        match tag {
            "Contents" | "Blob" | "BlobPrefix" => self.entry = Entry::default(),
            "Name Encoded=\"true\"" => self.is_name_encoded = true,
            "/Key" | "/Name" if self.is_name_encoded => {
                self.is_name_encoded = false;
                self.entry.key = Some(percent_decode_str(text).decode_utf8_lossy());
            }
            "/Key" | "/Name" => self.entry.key = Some(unescape(text)?),
            "/Size" | "/Content-Length" => self.entry.size = text.parse().ok(),
            "/ETag" | "/Etag" => self.entry.etag = Some(unescape(text)?),
            "/Type" | "/BlobType" => self.entry.kind = Some(text),
            "/StorageClass" | "/AccessTier" => self.entry.storage_class = Some(text),
            "/LastModified" | "/Last-Modified" => self.entry.modified_micros = self.time(text),
            "/ResourceType" => {
                self.entry.is_folder = text == "directory";
                self.is_hierarchical = true;
            }
            "/Contents" | "/Blob" if !self.entry.is_folder => self.push_file()?,
            "/Prefix" => self.prefix = Some(unescape(text)?),
            "/CommonPrefixes" => {
                let folder = self.prefix.take();
                self.push_folder(folder.as_deref());
            }
            "/BlobPrefix" => {
                let folder = self.entry.key.take();
                self.push_folder(folder.as_deref());
            }
            "/NextContinuationToken" | "/NextMarker" if !text.is_empty() => {
                self.next_token = Some(unescape(text)?.into_owned());
            }
            "/IsTruncated" => self.is_truncated = text == "true",
            "/ListBucketResult" | "/EnumerationResults" => self.is_complete = true,
            _ => {}
        }
        Ok(())
    }

    /// Reads S3's form of a time or Azure's, as microseconds.
    fn time(&mut self, text: &'a str) -> Option<i64> {
        if text != self.last_time_text {
            let time =
                DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_rfc2822(text));
            self.last_time_text = text;
            self.last_time_micros = time.ok().map(|time| time.timestamp_micros());
        }
        self.last_time_micros
    }

    fn push_file(&mut self) -> Result<()> {
        let entry = &self.entry;
        let full_key = entry.key.as_deref().ok_or_else(malformed)?;
        self.files.push(Listed {
            key: full_key.strip_prefix(self.root).ok_or_else(malformed)?,
            size: entry.size.ok_or_else(malformed)?,
            kind: entry.kind,
            modified_micros: entry.modified_micros,
            storage_class: entry.storage_class,
            etag: entry.etag.as_deref(),
        });
        Ok(())
    }

    fn push_folder(&mut self, folder: Option<&str>) {
        if let Some(relative) = folder.and_then(|folder| folder.strip_prefix(self.root)) {
            self.folders.push(relative.to_owned());
        }
    }

    fn finish(self) -> Result<ListResponse> {
        if !self.is_complete || (self.is_truncated && self.next_token.is_none()) {
            bail!(
                Storage,
                "the store's list response is cut short or is not a listing"
            );
        }
        Ok(ListResponse {
            files: self.files.finish()?,
            folders: self.folders,
            next_token: self.next_token,
            is_hierarchical: self.is_hierarchical,
        })
    }
}

fn unescape(text: &str) -> Result<Cow<'_, str>> {
    quick_xml::escape::unescape(text).map_err(|_| malformed())
}

fn malformed() -> Error {
    error!(Storage, "the store's list response is malformed")
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::util::pretty::pretty_format_batches;

    use super::*;

    #[test]
    fn s3_keys_keep_spaces_entities_and_empty_segments() {
        let body = "<?xml version=\"1.0\"?><ListBucketResult xmlns=\"x\"><Name>b</Name><Prefix>t/</Prefix>\
            <IsTruncated>true</IsTruncated><NextContinuationToken>a&amp;b</NextContinuationToken>\
            <Contents><Key>t/ a//b&lt;&#x41; </Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>\
            <ETag>&quot;AB&quot;</ETag><Type>Normal</Type><Size>7</Size><StorageClass>IA</StorageClass></Contents>\
            <CommonPrefixes><Prefix>t/p=1/</Prefix></CommonPrefixes></ListBucketResult>";
        let page = parse(body.as_bytes(), "t/").unwrap();
        assert_eq!(page.files.key(0), " a//b<A ");
        assert_eq!(
            (page.folders, page.next_token),
            (vec!["p=1/".to_owned()], Some("a&b".to_owned()))
        );
        let shown = pretty_format_batches(&[page.files.batch().clone()])
            .unwrap()
            .to_string();
        assert!(
            shown.contains("| 7    | Normal | 2024-01-01T00:00:00Z | IA            | \"AB\" |"),
            "{shown}"
        );
    }

    #[test]
    fn a_cut_or_foreign_page_is_an_error_and_not_an_empty_listing() {
        for body in [
            "",
            "<html></html>",
            "<ListBucketResult><Contents><Key>a</Key>",
            "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        ] {
            assert!(parse(body.as_bytes(), "").is_err(), "{body}");
        }
    }
}
