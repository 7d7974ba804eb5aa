//! Reads an ORC file's tail, and finds the streams of its stripes.

use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use itertools::Itertools;
use mct_common::bounds::ColumnBounds;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, CalendarKind, CompressionKind, PostScript, StripeFooter};
use prost::Message;

use super::column::{ColumnReader, Stripe};
use super::stream::{Compression, Stream};
use super::types::{arrow_type, is_spark_local_time};
use super::{JAVA_WRITER, corrupt, statistics};
use crate::columnar::{Batches, Footer, Selection, timestamp_unit};
use crate::decoder::ReadPlan;
use crate::fetched::Fetched;
use crate::value::calendar::Zone;

const ACID_COLUMNS: [&str; 6] = [
    "operation",
    "originalTransaction",
    "bucket",
    "rowId",
    "currentTransaction",
    "row",
];

pub struct OrcFile {
    postscript: PostScript,
    compression: Compression,
    footer: proto::Footer,
    /// The stripes' statistics, decoded only if they are asked for.
    statistics: (Bytes, std::sync::OnceLock<Option<proto::Metadata>>),
    fields: Fields,
    selection: Selection,
    group_rows: Vec<u64>,
}

fn postscript(tail: &Fetched) -> Result<(PostScript, u64)> {
    let length = tail.tail(1).map_or(0, |last| u64::from(last[0])) + 1;
    let decoded = tail
        .tail(length)
        .ok()
        .and_then(|bytes| PostScript::decode(&bytes[..bytes.len() - 1]).ok());
    match decoded {
        // The earliest writers put the magic only at the start of the file.
        Some(found)
            if found.footer_length.is_some()
                && found.magic.as_deref().is_none_or(|magic| magic == "ORC") =>
        {
            Ok((found, length))
        }
        _ => bail!(
            BadData,
            "the file is not ORC, or is cut off: it doesn't end with a postscript"
        ),
    }
}

/// A stream's column and kind, and its bytes in the file.
type StreamPlace = ((usize, StreamKind), Range<u64>);

impl OrcFile {
    pub(crate) fn tail_length(tail: &Fetched) -> Result<u64> {
        let (postscript, length) = postscript(tail)?;
        Ok(length
            .saturating_add(postscript.footer_length())
            .saturating_add(postscript.metadata_length()))
    }

    pub(crate) fn parse(
        plan: &ReadPlan,
        by_position: Option<bool>,
        tail: &Fetched,
    ) -> Result<Self> {
        let (postscript, _) = postscript(tail)?;
        // Later formats encode the same types in other ways.
        if postscript.version.first().is_some_and(|&major| major > 0) {
            let version = postscript.version.iter().join(".");
            bail!(
                BadData,
                "version {version} of the ORC format is not supported. Write the file as version 0.12"
            );
        }
        let kind = CompressionKind::try_from(postscript.compression.unwrap_or(0));
        let Ok(kind) = kind else {
            bail!(BadData, "the ORC file's compression is not supported")
        };
        let compression = Compression {
            kind,
            block_size: postscript
                .compression_block_size
                .unwrap_or(256 << 10)
                .min(64 << 20) as usize,
        };
        let mut rest = tail.tail(Self::tail_length(tail)?)?;
        let statistics = rest.split_to(postscript.metadata_length() as usize);
        let footer: proto::Footer =
            compression.message(rest.split_to(postscript.footer_length() as usize))?;
        let group_rows = footer
            .stripes
            .iter()
            .map(|stripe| stripe.number_of_rows())
            .collect_vec();
        if group_rows
            .iter()
            .map(|&rows| u128::from(rows))
            .sum::<u128>()
            != footer.number_of_rows().into()
        {
            return Err(corrupt("its stripes don't add up to its row count"));
        }
        if footer
            .encryption
            .as_ref()
            .is_some_and(|encryption| !encryption.variants.is_empty())
        {
            bail!(BadData, "the file is encrypted ORC, which is not supported");
        }
        let root = footer.types.first().filter(|root| {
            root.kind() == Kind::Struct && root.subtypes.len() == root.field_names.len()
        });
        let root = root.ok_or_else(|| corrupt("its rows are not structs"))?;
        let names = root.field_names.iter().map(String::as_str).collect_vec();
        if names == ACID_COLUMNS {
            bail!(
                BadData,
                "the file belongs to a transactional (Hive ACID) table, which is not supported"
            );
        }
        let unnamed = names.iter().all(|name| {
            name.strip_prefix("_col")
                .is_some_and(|number| number.parse::<u32>().is_ok())
        });
        let declared_so = plan
            .columns
            .iter()
            .all(|column| column.name.starts_with("_col"));
        let selection =
            Selection::new(plan, &names, by_position.unwrap_or(unnamed && !declared_so))?;
        let mut next_id = 1;
        let field = |(index, (name, &id)): (usize, (&&str, &u32))| {
            let declared = selection.declared(plan, index);
            let unit = timestamp_unit(declared);
            let data_type = arrow_type(&footer.types, id, &mut next_id, unit, 0)?;
            // Hive knows such a column only as a BIGINT.
            let is_count = declared == Some(&ColumnType::Bigint)
                && is_spark_local_time(&footer.types[id as usize]);
            Ok(Field::new(
                *name,
                if is_count { DataType::Int64 } else { data_type },
                true,
            ))
        };
        let fields = names
            .iter()
            .zip(&root.subtypes)
            .enumerate()
            .map(field)
            .collect::<Result<_>>()?;
        Ok(Self {
            postscript,
            compression,
            footer,
            statistics: (statistics, Default::default()),
            fields,
            selection,
            group_rows,
        })
    }

    fn by_java(&self) -> bool {
        self.footer.writer() == JAVA_WRITER
    }

    fn hybrid_calendar(&self) -> bool {
        match self.footer.calendar() {
            CalendarKind::UnknownCalendar => self.by_java(),
            known => known == CalendarKind::JulianGregorian,
        }
    }

    /// The ids of a column and of all that is nested in it.
    fn ids(&self, column: usize) -> Range<u32> {
        let columns = &self.footer.types[0].subtypes;
        columns[column]..columns.get(column + 1).copied().unwrap_or(u32::MAX)
    }

    fn stripe_footer_range(&self, group: usize) -> Range<u64> {
        let stripe = &self.footer.stripes[group];
        let start = stripe
            .offset()
            .saturating_add(stripe.index_length())
            .saturating_add(stripe.data_length());
        start..start.saturating_add(stripe.footer_length())
    }

    /// The stripe's footer, and the place of each data stream of the selected columns.
    fn streams(&self, group: usize, fetched: &Fetched) -> Result<(StripeFooter, Vec<StreamPlace>)> {
        let place = self.stripe_footer_range(group);
        let footer: StripeFooter = self
            .compression
            .message(fetched.get(place.start, place.end - place.start)?)?;
        let (columns, mut end) = (
            &self.footer.types[0].subtypes,
            self.footer.stripes[group].offset(),
        );
        let mut streams = Vec::new();
        for stream in &footer.streams {
            let start = end;
            end = start.saturating_add(stream.length());
            let column = columns
                .partition_point(|&first| first <= stream.column())
                .checked_sub(1);
            if stream.kind.unwrap_or(0) <= StreamKind::Secondary as i32
                && column.is_some_and(|column| self.selection.read.binary_search(&column).is_ok())
            {
                streams.push(((stream.column() as usize, stream.kind()), start..end));
            }
        }
        if end != place.start {
            return Err(corrupt("a stripe's streams don't add up to its length"));
        }
        streams.sort_by_key(|(key, _)| *key);
        Ok((footer, streams))
    }
}

impl Footer for OrcFile {
    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn group_rows(&self) -> &[u64] {
        &self.group_rows
    }

    fn selection(&self) -> &Selection {
        &self.selection
    }

    fn ranges(
        &self,
        group: usize,
        _: Option<&RowSelection>,
        fetched: &Fetched,
    ) -> Result<Vec<Range<u64>>> {
        let (place, stripe) = (self.stripe_footer_range(group), &self.footer.stripes[group]);
        if fetched.get(place.start, place.end - place.start).is_ok() {
            return Ok(self
                .streams(group, fetched)?
                .1
                .into_iter()
                .map(|(_, range)| range)
                .collect());
        }
        // Where most of the stripe is needed, one request gets it with its footer.
        let mostly = stripe.data_length() < 1 << 20
            || 4 * self.selection.read.len() >= 3 * self.fields.len();
        Ok(vec![if mostly {
            place.start - stripe.data_length().min(place.start)..place.end
        } else {
            place
        }])
    }

    fn group_bytes(&self, group: usize) -> u64 {
        self.footer.stripes[group].data_length() / self.fields.len().max(1) as u64
            * self.selection.read.len() as u64
    }

    fn decode(
        &self,
        group: usize,
        _: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
    ) -> Result<Batches> {
        let (footer, streams) = self.streams(group, fetched)?;
        let find = |id, kind| {
            streams
                .binary_search_by_key(&(id, kind), |(key, _)| *key)
                .ok()
                .map(|at| &streams[at].1)
                .filter(|range| !range.is_empty())
        };
        let stripe = Stripe {
            types: &self.footer.types,
            encodings: &footer.columns,
            stream: &|id, kind| {
                let raw = find(id, kind).map_or(Ok(Bytes::new()), |range| {
                    fetched.get(range.start, range.end - range.start)
                })?;
                Ok(Stream::new(raw, self.compression))
            },
            has_stream: &|id, kind| find(id, kind).is_some(),
            zone: &|| Zone::parse(footer.writer_timezone(), self.by_java()),
            hybrid_calendar: self.hybrid_calendar(),
        };
        let open = |&column: &usize| {
            ColumnReader::new(
                &stripe,
                self.ids(column).start as usize,
                self.fields[column].data_type(),
            )
        };
        let mut readers: Vec<_> = self.selection.read.iter().map(open).try_collect()?;
        let total = self.group_rows[group] as usize;
        Ok(Box::new((0..total).step_by(batch_size).map(move |start| {
            let rows = batch_size.min(total - start);
            Ok((
                rows,
                readers
                    .iter_mut()
                    .map(|reader| reader.read(rows, None))
                    .try_collect()?,
            ))
        })))
    }

    fn bounds(&self, column: usize, _: bool) -> Option<(ColumnBounds, bool)> {
        if !statistics::are_trusted(&self.postscript, &self.footer) {
            return None;
        }
        let (raw, decoded) = &self.statistics;
        let stripes = &decoded
            .get_or_init(|| self.compression.message(raw.clone()).ok())
            .as_ref()?
            .stripe_stats;
        let id = self.ids(column).start as usize;
        let all: Vec<_> = stripes
            .iter()
            .map(|stripe| stripe.col_stats.get(id))
            .collect::<Option<_>>()?;
        statistics::bounds(
            &all,
            &self.group_rows,
            self.footer.types[id].kind(),
            self.fields[column].data_type(),
        )
    }
}
