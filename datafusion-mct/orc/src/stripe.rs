//! Finds the streams of one stripe. It holds indexes, then data, then a footer that gives each
//! stream's length.

use std::ops::Range;

use bytes::Bytes;
use mct_common::error::Result;
use mct_format_core::Fetched;
use mct_format_core::value::calendar::{Zone, writer_zone};
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::{StripeFooter, StripeInformation};

use crate::corrupt;
use crate::stream::Stream;
use crate::tail::Tail;

/// A stripe whose footer has been read.
pub(crate) struct Stripe<'a> {
    pub tail: &'a Tail,
    pub footer: StripeFooter,
    fetched: &'a Fetched,
    /// The data streams of the columns that are read, in order of id and kind.
    streams: Vec<StreamPlace>,
}

struct StreamPlace {
    id: usize,
    kind: StreamKind,
    range: Range<u64>,
}

/// Where a stripe's footer is in the file.
pub(crate) fn footer_range(stripe: &StripeInformation) -> Range<u64> {
    let start = stripe
        .offset()
        .saturating_add(stripe.index_length())
        .saturating_add(stripe.data_length());
    start..start.saturating_add(stripe.footer_length())
}

impl<'a> Stripe<'a> {
    /// `read` has the positions of the top-level columns to read, in order.
    pub fn open(
        tail: &'a Tail,
        index: usize,
        read: &[usize],
        fetched: &'a Fetched,
    ) -> Result<Self> {
        let information = &tail.footer.stripes[index];
        let place = footer_range(information);
        let footer: StripeFooter = tail
            .compression
            .message(fetched.get(place.start, place.end - place.start)?)?;
        // What is nested in a column has the ids up to the next column's.
        let column_ids = &tail.footer.types[0].subtypes;
        let is_read = |id: u32| {
            let column = column_ids
                .partition_point(|&first| first <= id)
                .checked_sub(1);
            column.is_some_and(|column| read.binary_search(&column).is_ok())
        };
        let mut streams = Vec::new();
        let mut start = information.offset();
        for stream in &footer.streams {
            let end = start.saturating_add(stream.length());
            // The later kinds are indexes and Bloom filters.
            let is_data = stream.kind.unwrap_or(0) <= StreamKind::Secondary as i32;
            if is_data && is_read(stream.column()) {
                streams.push(StreamPlace {
                    id: stream.column() as usize,
                    kind: stream.kind(),
                    range: start..end,
                });
            }
            start = end;
        }
        if start != place.start {
            return Err(corrupt("a stripe's streams don't add up to its length"));
        }
        streams.sort_by_key(|stream| (stream.id, stream.kind));
        Ok(Self {
            tail,
            footer,
            fetched,
            streams,
        })
    }

    /// The bytes that the columns to read need.
    pub fn ranges(self) -> Vec<Range<u64>> {
        self.streams
            .into_iter()
            .map(|stream| stream.range)
            .collect()
    }

    fn find(&self, id: usize, kind: StreamKind) -> Option<&Range<u64>> {
        let found = self
            .streams
            .binary_search_by_key(&(id, kind), |stream| (stream.id, stream.kind));
        Some(&self.streams[found.ok()?].range).filter(|range| !range.is_empty())
    }

    pub fn has_stream(&self, id: usize, kind: StreamKind) -> bool {
        self.find(id, kind).is_some()
    }

    /// One that the stripe leaves out is empty.
    pub fn stream(&self, id: usize, kind: StreamKind) -> Result<Stream> {
        let raw = match self.find(id, kind) {
            Some(range) => self.fetched.get(range.start, range.end - range.start)?,
            None => Bytes::new(),
        };
        Ok(Stream::new(raw, self.tail.compression))
    }

    /// The zone that its timestamps were written in.
    pub fn zone(&self) -> Result<Zone> {
        writer_zone(self.footer.writer_timezone(), self.tail.zone_rules())
    }
}
