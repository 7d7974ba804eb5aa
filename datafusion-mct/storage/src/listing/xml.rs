//! Parses a list response straight into columns: S3's form, which OSS and GCS share, and Azure's.

use std::borrow::Cow;

use chrono::DateTime;
use mct_common::error::{Result, bail, error};
use memchr::memchr;

use crate::file_list::{FileList, FileListBuilder, Listed};

pub(super) struct ListResponse {
    pub files: FileList,
    pub folders: Vec<String>,
    pub next_token: Option<String>,
    /// Only ADLS Gen2 says of each entry whether it is a file or a directory.
    pub is_hierarchical: bool,
}

#[derive(Default)]
struct Entry<'a> {
    key: Option<Cow<'a, str>>,
    size: Option<u64>,
    kind: Option<&'a str>,
    modified: Option<i64>,
    class: Option<&'a str>,
    etag: Option<Cow<'a, str>>,
    is_folder: bool,
}

/// Keys and folders come back relative to `root`.
pub(super) fn parse(body: &[u8], root: &str) -> Result<ListResponse> {
    let malformed = || error!(Storage, "the store's list response is malformed");
    let body = simdutf8::basic::from_utf8(body).map_err(|_| malformed())?;
    let mut files = FileListBuilder::default();
    let (mut folders, mut next_token) = (Vec::new(), None);
    let (mut entry, mut prefix) = (Entry::default(), None);
    let (mut truncated, mut complete, mut encoded) = (false, false, false);
    let mut is_hierarchical = false;
    // Files are often written together, so the last time parsed is likely the next one too.
    let mut last_time = ("", None);

    // Every value is the text before a closing tag, and these documents nest no markup inside values.
    let mut at = 0;
    while let Some(open) = memchr(b'<', &body.as_bytes()[at..]).map(|found| at + found) {
        let close = open + memchr(b'>', &body.as_bytes()[open..]).ok_or_else(malformed)?;
        let (text, tag) = (&body[at..open], &body[open + 1..close]);
        at = close + 1;
        let unescaped = || quick_xml::escape::unescape(text).map_err(|_| malformed());
        match tag {
            "Contents" | "Blob" | "BlobPrefix" => entry = Entry::default(),
            "Name Encoded=\"true\"" => encoded = true,
            "/Key" | "/Name" if std::mem::take(&mut encoded) => {
                entry.key = Some(percent_encoding::percent_decode_str(text).decode_utf8_lossy());
            }
            "/Key" | "/Name" => entry.key = Some(unescaped()?),
            "/Size" | "/Content-Length" => entry.size = text.parse().ok(),
            "/ETag" | "/Etag" => entry.etag = Some(unescaped()?),
            "/Type" | "/BlobType" => entry.kind = Some(text),
            "/StorageClass" | "/AccessTier" => entry.class = Some(text),
            "/ResourceType" => {
                entry.is_folder = text == "directory";
                is_hierarchical = true;
            }
            "/LastModified" | "/Last-Modified" => {
                if last_time.0 != text {
                    let time = DateTime::parse_from_rfc3339(text)
                        .or_else(|_| DateTime::parse_from_rfc2822(text));
                    last_time = (text, time.ok().map(|time| time.timestamp_micros()));
                }
                entry.modified = last_time.1;
            }
            "/Contents" | "/Blob" if !entry.is_folder => files.push(Listed {
                key: entry
                    .key
                    .as_deref()
                    .and_then(|key| key.strip_prefix(root))
                    .ok_or_else(malformed)?,
                size: entry.size.ok_or_else(malformed)?,
                kind: entry.kind,
                modified_micros: entry.modified,
                storage_class: entry.class,
                etag: entry.etag.as_deref(),
            }),
            "/Prefix" => prefix = Some(unescaped()?),
            "/CommonPrefixes" | "/BlobPrefix" => {
                let folder = if tag == "/BlobPrefix" {
                    entry.key.take()
                } else {
                    prefix.take()
                };
                folders.extend(
                    folder
                        .as_deref()
                        .and_then(|folder| folder.strip_prefix(root))
                        .map(String::from),
                );
            }
            "/NextContinuationToken" | "/NextMarker" if !text.is_empty() => {
                next_token = Some(unescaped()?.into_owned())
            }
            "/IsTruncated" => truncated = text == "true",
            "/ListBucketResult" | "/EnumerationResults" => complete = true,
            _ => {}
        }
    }
    if !complete || (truncated && next_token.is_none()) {
        bail!(
            Storage,
            "the store's list response is cut short or is not a listing"
        );
    }
    Ok(ListResponse {
        files: files.finish()?,
        folders,
        next_token,
        is_hierarchical,
    })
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
