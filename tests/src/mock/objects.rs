//! Reads, writes, copies and deletions.

use axum::http::{Method, Response, StatusCode};
use bytes::Bytes;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::list::escape;
use super::mishaps::with_copy_status;
use super::{Call, Dialect, Object, Reply, State, refusal, xml};

fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open)
        .skip(1)
        .filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn describing(object: &Object) -> axum::http::response::Builder {
    Response::builder()
        .header("etag", &object.etag)
        .header("last-modified", &object.modified.1)
}

impl State {
    pub(super) fn get(&self, call: &Call) -> Reply {
        let Some(object) = self.objects.get(call.path.as_str()) else {
            return refusal(StatusCode::NOT_FOUND, "NoSuchKey");
        };
        if call
            .header("if-match")
            .is_some_and(|etag| etag.trim_matches('"') != object.etag.trim_matches('"'))
        {
            return refusal(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
        }
        if object.class == "GLACIER" {
            return refusal(StatusCode::FORBIDDEN, "InvalidObjectState");
        }
        let (size, reply) = (
            object.content.len(),
            describing(object).header("accept-ranges", "bytes"),
        );
        let range = call
            .header("range")
            .and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let (reply, range) = match range
            .map(|(first, last)| (first.parse::<usize>().ok(), last.parse::<usize>().ok()))
        {
            None => (reply, 0..size),
            Some((Some(first), _)) if first >= size => {
                return refusal(StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange");
            }
            Some((first, last)) => {
                let range = first.map_or(size.saturating_sub(last.unwrap_or(0))..size, |first| {
                    first..last.map_or(size, |last| size.min(last + 1))
                });
                (
                    reply.status(StatusCode::PARTIAL_CONTENT).header(
                        "content-range",
                        format!("bytes {}-{}/{size}", range.start, range.end - 1),
                    ),
                    range,
                )
            }
        };
        reply
            .header("content-length", range.len())
            .body(object.content.slice(range).into())
            .unwrap_or_default()
    }

    pub(super) fn change(&mut self, call: &Call) -> Reply {
        let text = || String::from_utf8_lossy(&call.body);
        let upload = format!(
            "{}?{}",
            call.path,
            call.parameter("uploadId").unwrap_or_default()
        );
        if call.query.contains_key("uploads") {
            self.uploads
                .insert(format!("{}?{}", call.path, self.served), Default::default());
            xml(
                StatusCode::OK,
                "InitiateMultipartUploadResult",
                &format!("<UploadId>{}</UploadId>", self.served),
            )
        } else if call.query.contains_key("partNumber") && !self.uploads.contains_key(&upload) {
            refusal(StatusCode::NOT_FOUND, "NoSuchUpload")
        } else if let Some(part) = call.parameter("partNumber").or(call.parameter("blockid")) {
            self.uploads
                .entry(upload)
                .or_default()
                .insert(format!("{part:>8}"), call.body.clone());
            Response::builder()
                .header("etag", format!("\"{part}\""))
                .body(Default::default())
                .unwrap_or_default()
        } else if let Some(version) = call.parameter("versionId") {
            match self.versions.remove(version).flatten() {
                Some(replaced) => self.objects.insert(call.path.as_str().into(), replaced),
                None => self.objects.remove(call.path.as_str()),
            };
            Reply::default()
        } else if call.method == Method::DELETE {
            self.uploads.remove(&upload);
            self.objects.remove(if call.query.contains_key("uploadId") {
                ""
            } else {
                call.path.as_str()
            });
            Response::builder()
                .status(StatusCode::NO_CONTENT)
                .body(Default::default())
                .unwrap_or_default()
        } else if call.query.contains_key("uploadId") || call.parameter("comp") == Some("blocklist")
        {
            let (parts, text) = (self.uploads.remove(&upload).unwrap_or_default(), text());
            let listed = between(&text, "<Uncommitted>", "<")
                .map(|block| parts[&format!("{block:>8}")].clone())
                .collect_vec();
            let parts = if listed.is_empty() {
                parts.into_values().collect()
            } else {
                listed
            };
            self.put(call, parts.concat().into(), "CompleteMultipartUploadResult")
        } else if call.query.contains_key("delete") {
            let unescape = |key: &str| {
                key.replace("&lt;", "<")
                    .replace("&gt;", ">")
                    .replace("&quot;", "\"")
                    .replace("&apos;", "'")
                    .replace("&amp;", "&")
            };
            let keys = between(&text(), "<Key>", "</Key>")
                .map(unescape)
                .collect_vec();
            keys.iter().for_each(|key| {
                _ = self
                    .objects
                    .remove(format!("{}/{key}", call.bucket()).as_str())
            });
            xml(
                StatusCode::OK,
                "DeleteResult",
                &keys
                    .iter()
                    .map(|key| format!("<Deleted><Key>{}</Key></Deleted>", escape(key)))
                    .join(""),
            )
        } else if call.parameter("comp") == Some("batch") {
            let paths = between(&text(), "DELETE /", " HTTP")
                .map(|path| percent_decode_str(path).decode_utf8_lossy().into_owned())
                .collect_vec();
            paths
                .iter()
                .for_each(|path| _ = self.objects.remove(path.as_str()));
            let parts = (0..paths.len()).map(|id| format!("--b\r\nContent-Type: application/http\r\nContent-ID: {id}\r\n\r\nHTTP/1.1 202 Accepted\r\nx-ms-version: 1\r\n\r\n"));
            let reply = Response::builder()
                .status(StatusCode::ACCEPTED)
                .header("content-type", "multipart/mixed; boundary=b");
            reply
                .body(format!("{}--b--\r\n", parts.format("")).into())
                .unwrap_or_default()
        } else if let Some(source) = call.copy_source() {
            match self
                .objects
                .get(source.as_str())
                .map(|object| object.content.clone())
            {
                Some(content)
                    if self
                        .behaviour
                        .max_copy_bytes
                        .is_some_and(|most| content.len() > most) =>
                {
                    let is_s3 = self.behaviour.dialect == Dialect::S3;
                    refusal(
                        StatusCode::BAD_REQUEST,
                        if is_s3 {
                            "InvalidRequest"
                        } else {
                            "EntityTooLarge"
                        },
                    )
                }
                Some(content) if self.behaviour.dialect == Dialect::Azure => {
                    with_copy_status(self.put(call, content, "CopyObjectResult"), "success")
                }
                Some(content) => self.put(call, content, "CopyObjectResult"),
                None => refusal(StatusCode::NOT_FOUND, "NoSuchKey"),
            }
        } else {
            self.put(call, call.body.clone(), "PutObjectResult")
        }
    }

    fn put(&mut self, call: &Call, content: Bytes, root: &str) -> Reply {
        let (exists, none_match) = (
            self.objects.contains_key(call.path.as_str()),
            call.header("if-none-match").is_some(),
        );
        match self.behaviour.dialect {
            Dialect::Oss | Dialect::VersionedOss if none_match => {
                return refusal(StatusCode::BAD_REQUEST, "NotImplemented");
            }
            Dialect::Oss if exists && call.header("x-oss-forbid-overwrite") == Some("true") => {
                return refusal(StatusCode::CONFLICT, "FileAlreadyExists");
            }
            Dialect::S3 if exists && none_match => {
                return refusal(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
            }
            Dialect::Gcs if exists && call.header("x-goog-if-generation-match") == Some("0") => {
                return refusal(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
            }
            Dialect::Azure if exists && none_match => {
                return refusal(StatusCode::CONFLICT, "BlobAlreadyExists");
            }
            _ => {}
        }
        let replaced = self.objects.get(call.path.as_str()).cloned();
        let object = self.store(&call.path, content);
        let mut reply = describing(&object);
        if self.behaviour.dialect == Dialect::VersionedOss
            && !self.behaviour.is_versioning_suspended
        {
            self.versions.insert(self.served.to_string(), replaced);
            reply = reply.header("x-oss-version-id", self.served);
        }
        reply
            .body(
                xml(
                    StatusCode::OK,
                    root,
                    &format!("<ETag>{}</ETag>", object.etag),
                )
                .into_body(),
            )
            .unwrap_or_default()
    }
}
