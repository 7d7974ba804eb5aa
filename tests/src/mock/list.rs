//! Pages of a listing.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Bound;

use axum::http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Call, Dialect, Reply, State, hash, xml};

pub(super) fn escape(text: &str) -> std::borrow::Cow<'_, str> {
    if text.contains(['&', '<', '>']) {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .into()
    } else {
        text.into()
    }
}

impl State {
    /// A page, and how many entries it has.
    pub(super) fn list(&self, call: &Call) -> (Reply, u32) {
        let (dialect, bucket) = (self.behaviour.dialect, format!("{}/", call.bucket()));
        let (is_oss, is_azure) = (
            matches!(dialect, Dialect::Oss | Dialect::VersionedOss),
            dialect == Dialect::Azure,
        );
        let prefix = format!("{bucket}{}", call.parameter("prefix").unwrap_or(""));
        let token = call
            .parameter("continuation-token")
            .or(call.parameter("marker"))
            .map(|token| percent_decode_str(token).decode_utf8_lossy().into_owned());
        // S3 starts after a key, and Azure at it.
        let from = token
            .or(call
                .parameter("startFrom")
                .map(|key| format!("{bucket}{key}")))
            .or(call
                .parameter("start-after")
                .map(|key| format!("{bucket}{key}\0")));
        let asked = call
            .parameter("max-keys")
            .or(call.parameter("maxresults"))
            .and_then(|most| most.parse().ok())
            .unwrap_or(if is_oss { 100 } else { 1000 });
        let most = self.behaviour.ragged_pages.map_or(asked.min(1000), |most| {
            (hash(self.served) % (most + 1)) as u32
        });
        if self.behaviour.is_hierarchical && call.parameter("delimiter").is_none() {
            return self.list_hierarchy(&bucket, &prefix, &from.unwrap_or_default(), most as usize);
        }
        let from = from.unwrap_or_default().max(prefix.clone());
        let onward = |from: &str| {
            self.objects
                .range::<str, _>((Bound::Included(from), Bound::Unbounded))
        };
        let (mut entries, mut body, mut count) = (onward(&from), String::new(), 0);
        let next = loop {
            let Some((path, object)) = entries.next().filter(|(path, _)| path.starts_with(&prefix))
            else {
                break None;
            };
            if count == most {
                break Some(utf8_percent_encode(path, NON_ALPHANUMERIC).to_string());
            }
            count += 1;
            let folder = path[prefix.len()..]
                .find('/')
                .filter(|_| call.parameter("delimiter") == Some("/"))
                .map(|slash| &path[..prefix.len() + slash]);
            let key = &folder.map_or(&**path, |folder| &path[..=folder.len()])[bucket.len()..];
            let key = if call.parameter("encoding-type").is_some() {
                utf8_percent_encode(key, NON_ALPHANUMERIC).into()
            } else {
                escape(key)
            };
            let (etag, size, class) = (
                object.etag.trim_matches('"'),
                object.content.len(),
                object.class,
            );
            _ = match (folder, is_azure) {
                (Some(_), false) => write!(
                    body,
                    "<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
                ),
                (Some(_), true) => write!(body, "<BlobPrefix><Name>{key}</Name></BlobPrefix>"),
                (None, false) => write!(
                    body,
                    "<Contents><Key>{key}</Key><LastModified>{}</LastModified><ETag>&quot;{etag}&quot;</ETag>{}<Size>{size}</Size><StorageClass>{class}</StorageClass></Contents>",
                    object.modified.0,
                    if is_oss { "<Type>Normal</Type>" } else { "" },
                ),
                (None, true) => write!(
                    body,
                    "<Blob><Name>{key}</Name><Properties><Last-Modified>{}</Last-Modified><Etag>{etag}</Etag><Content-Length>{size}</Content-Length>\
                     <Content-Type/><BlobType>BlockBlob</BlobType><AccessTier>Hot</AccessTier></Properties></Blob>",
                    object.modified.1,
                ),
            };
            if let Some(folder) = folder {
                entries = onward(&format!("{folder}0"));
            }
        };
        let reply = if is_azure {
            xml(
                StatusCode::OK,
                "EnumerationResults",
                &format!(
                    "<Blobs>{body}</Blobs><NextMarker>{}</NextMarker>",
                    next.unwrap_or_default()
                ),
            )
        } else {
            let token = next.as_ref().map_or(String::new(), |token| {
                format!("<NextContinuationToken>{token}</NextContinuationToken>")
            });
            let encoding = call
                .parameter("encoding-type")
                .map_or("", |_| "<EncodingType>url</EncodingType>");
            xml(
                StatusCode::OK,
                "ListBucketResult",
                &format!(
                    "<KeyCount>{count}</KeyCount><IsTruncated>{}</IsTruncated>{encoding}{token}{body}",
                    next.is_some()
                ),
            )
        };
        (reply, count)
    }

    /// A page of a walk through ADLS Gen2's tree, where each directory comes just before what it holds.
    fn list_hierarchy(&self, bucket: &str, prefix: &str, from: &str, most: usize) -> (Reply, u32) {
        let mut tree = BTreeMap::new();
        for (path, object) in self
            .objects
            .iter()
            .filter(|(path, _)| path.starts_with(prefix))
        {
            let directories = path
                .match_indices('/')
                .map(|(end, _)| end)
                .filter(|&end| end > prefix.len());
            for (end, kind) in directories
                .map(|end| (end, "directory"))
                .chain([(path.len(), "file")])
            {
                tree.insert(path[..end].replace('/', "\0"), (&path[..end], kind, object));
            }
        }
        let mut entries = tree
            .range(from.replace('/', "\0")..)
            .map(|(_, entry)| entry);
        let mut body = String::new();
        let mut count = 0;
        for (path, kind, object) in entries.by_ref().take(most) {
            count += 1;
            _ = write!(
                body,
                "<Blob><Name>{}</Name><Properties><Last-Modified>{}</Last-Modified><Etag>{}</Etag>\
                 <ResourceType>{kind}</ResourceType><Content-Length>{}</Content-Length>\
                 <Content-Type/><BlobType>BlockBlob</BlobType></Properties></Blob>",
                escape(&path[bucket.len()..]),
                object.modified.1,
                object.etag.trim_matches('"'),
                if *kind == "file" {
                    object.content.len()
                } else {
                    0
                },
            );
        }
        let next =
            utf8_percent_encode(entries.next().map_or("", |entry| entry.0), NON_ALPHANUMERIC);
        let page = format!("<Blobs>{body}</Blobs><NextMarker>{next}</NextMarker>");
        (xml(StatusCode::OK, "EnumerationResults", &page), count)
    }
}
