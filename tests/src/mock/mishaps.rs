//! The ways in which the vendors' documents say that a request can go wrong.

use axum::http::{HeaderValue, Method, StatusCode};
use itertools::Itertools;

use super::list::escape;
use super::{Call, Dialect, Reply, State, refusal, xml};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    Copy,
    /// A create-only write of anything but a probe.
    Create,
    CompleteUpload,
    BulkDelete,
    List,
}

#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    /// An error with this status, which may be 200, and this code. The request has no effect.
    Error(u16, &'static str),
    /// A 200 whose body ends before it gives the outcome. The request has no effect.
    CutShort,
    /// A bulk deletion fails with this code, for a key that is spelt unlike any in the request.
    KeyError(&'static str),
    /// Azure's copy leaves an empty blob, and ends with this status after being asked about twice.
    PendingCopy(&'static str),
    /// A 403 that repeats the request's address and credentials, in S3's form or as a proxy's plain text.
    Echo { as_xml: bool },
    /// Just before the write arrives, another writer takes the key and versioning is turned on.
    RivalThenVersioning,
}

pub(super) struct PendingCopy {
    content: bytes::Bytes,
    polls_left: u32,
    outcome: &'static str,
}

impl Call {
    fn operation(&self) -> Option<Operation> {
        let is_create = [
            "if-none-match",
            "x-oss-forbid-overwrite",
            "x-goog-if-generation-match",
        ]
        .iter()
        .any(|name| self.header(name).is_some());
        match self.method {
            Method::GET if self.is_list() => Some(Operation::List),
            Method::PUT if self.copy_source().is_some() => Some(Operation::Copy),
            Method::PUT if is_create && !self.path.contains(".probe") => Some(Operation::Create),
            Method::POST if self.query.contains_key("uploadId") => Some(Operation::CompleteUpload),
            Method::POST if !self.query.contains_key("uploads") => Some(Operation::BulkDelete),
            _ => None,
        }
    }

    fn echo(&self) -> String {
        let query = self
            .query
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .join("&");
        let credentials = ["x-amz-security-token", "authorization"]
            .map(|name| self.header(name).unwrap_or_default());
        format!(
            "/{}?{query} was sent with {}",
            self.path,
            credentials.join(" and ")
        )
    }
}

impl State {
    /// The reply of the mishap that is due, if it takes the place of the usual one.
    pub(super) fn mishap(&mut self, call: &Call) -> Option<Reply> {
        let (mishap, times) = self.mishaps.get_mut(&call.operation()?)?;
        *times = times.checked_sub(1)?;
        Some(match *mishap {
            Mishap::Error(status, code) => refusal(StatusCode::from_u16(status).ok()?, code),
            Mishap::CutShort => Reply::new("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n  ".into()),
            Mishap::KeyError(code) => xml(
                StatusCode::OK,
                "DeleteResult",
                &format!(
                    "<Error><Key>respelt</Key><Code>{code}</Code><Message>{code}</Message></Error>"
                ),
            ),
            Mishap::PendingCopy(outcome) => {
                let content = self
                    .objects
                    .get(call.copy_source()?.as_str())?
                    .content
                    .clone();
                self.copies.insert(
                    call.path.clone(),
                    PendingCopy {
                        content,
                        polls_left: 2,
                        outcome,
                    },
                );
                self.store(&call.path, Default::default());
                let mut reply = Reply::default();
                *reply.status_mut() = StatusCode::ACCEPTED;
                with_copy_status(reply, "pending")
            }
            Mishap::Echo { as_xml: true } => xml(
                StatusCode::FORBIDDEN,
                "Error",
                &format!(
                    "<Code>AccessDenied</Code><Message>{0}</Message><Token-0>{0}</Token-0>",
                    escape(&call.echo())
                ),
            ),
            Mishap::Echo { as_xml: false } => {
                let mut reply = Reply::new(call.echo().into());
                *reply.status_mut() = StatusCode::FORBIDDEN;
                reply
            }
            Mishap::RivalThenVersioning => {
                self.store(&call.path, "the rival's commit".into());
                self.behaviour.dialect = Dialect::VersionedOss;
                return None;
            }
        })
    }

    /// Reads an object, which takes a pending copy to it one step further.
    pub(super) fn poll(&mut self, call: &Call) -> Reply {
        let Some(copy) = self.copies.get_mut(&call.path) else {
            return self.get(call);
        };
        if copy.polls_left > 0 {
            copy.polls_left -= 1;
            return with_copy_status(self.get(call), "pending");
        }
        let outcome = copy.outcome;
        if let Some(copy) = self
            .copies
            .remove(&call.path)
            .filter(|_| outcome == "success")
        {
            self.store(&call.path, copy.content);
        }
        with_copy_status(self.get(call), outcome)
    }
}

pub(super) fn with_copy_status(mut reply: Reply, status: &'static str) -> Reply {
    reply
        .headers_mut()
        .insert("x-ms-copy-status", HeaderValue::from_static(status));
    reply
}
