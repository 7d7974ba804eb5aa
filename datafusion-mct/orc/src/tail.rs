//! The end of an ORC file: its stripes' statistics, its footer, a postscript, and the postscript's
//! length in a byte.

use std::sync::OnceLock;

use bytes::Bytes;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_format_core::Fetched;
use mct_format_core::value::calendar::ZoneRules;
use orc_rust::proto::{
    CalendarKind, CompressionKind, Footer, Metadata, PostScript, StripeStatistics,
};
use prost::Message;

use crate::stream::Compression;
use crate::{DEFAULT_BLOCK_BYTES, JAVA_WRITER, MAGIC, corrupt};

/// Bounds the buffer that a corrupt postscript can ask for.
const MAX_BLOCK_BYTES: u64 = 64 << 20;

/// What a file says of itself, whichever columns are wanted.
pub(crate) struct Tail {
    pub postscript: PostScript,
    pub compression: Compression,
    pub footer: Footer,
    raw_statistics: Bytes,
    /// Decoded only if they are asked for.
    statistics: OnceLock<Option<Metadata>>,
}

impl Tail {
    /// The length of the whole tail, given at least the postscript.
    pub fn length(fetched: &Fetched) -> Result<u64> {
        Ok(read_postscript(fetched)?.1)
    }

    pub fn parse(fetched: &Fetched) -> Result<Self> {
        let (postscript, length) = read_postscript(fetched)?;
        // Later formats encode the same types in other ways.
        if postscript.version.first().is_some_and(|&major| major > 0) {
            let version = postscript.version.iter().join(".");
            bail!(
                BadData,
                "version {version} of the ORC format is not supported. Write the file as version 0.12"
            );
        }
        let Ok(kind) = CompressionKind::try_from(postscript.compression.unwrap_or(0)) else {
            bail!(BadData, "the ORC file's compression is not supported")
        };
        let block_size = match postscript.compression_block_size {
            Some(size) => size.min(MAX_BLOCK_BYTES) as usize,
            None => DEFAULT_BLOCK_BYTES,
        };
        let compression = Compression { kind, block_size };

        let mut bytes = fetched.tail(length)?;
        let raw_statistics = bytes.split_to(postscript.metadata_length() as usize);
        let footer: Footer =
            compression.message(bytes.split_to(postscript.footer_length() as usize))?;
        let rows: u128 = footer
            .stripes
            .iter()
            .map(|stripe| u128::from(stripe.number_of_rows()))
            .sum();
        if rows != footer.number_of_rows().into() {
            return Err(corrupt("its stripes don't add up to its row count"));
        }
        if let Some(encryption) = &footer.encryption
            && !encryption.variants.is_empty()
        {
            bail!(BadData, "the file is encrypted ORC, which is not supported");
        }
        Ok(Self {
            postscript,
            compression,
            footer,
            raw_statistics,
            statistics: OnceLock::new(),
        })
    }

    /// `None` if they can't be decoded, which costs only the skipping of stripes.
    pub fn stripe_statistics(&self) -> Option<&[StripeStatistics]> {
        let decode = || self.compression.message(self.raw_statistics.clone()).ok();
        Some(&self.statistics.get_or_init(decode).as_ref()?.stripe_stats)
    }

    pub fn zone_rules(&self) -> ZoneRules {
        match self.footer.writer() {
            JAVA_WRITER => ZoneRules::LegacyJava,
            _ => ZoneRules::Standard,
        }
    }

    /// Whether days before 1582 are counted in the Julian calendar. Java's writer did so before
    /// files said.
    pub fn has_hybrid_calendar(&self) -> bool {
        match self.footer.calendar() {
            CalendarKind::UnknownCalendar => self.footer.writer() == JAVA_WRITER,
            known => known == CalendarKind::JulianGregorian,
        }
    }
}

/// The postscript, and the length of the whole tail.
fn read_postscript(fetched: &Fetched) -> Result<(PostScript, u64)> {
    let decode = || {
        let own_length = 1 + u64::from(fetched.tail(1).ok()?[0]);
        let bytes = fetched.tail(own_length).ok()?;
        let postscript = PostScript::decode(&bytes[..bytes.len() - 1]).ok()?;
        let length = own_length
            .saturating_add(postscript.footer_length?)
            .saturating_add(postscript.metadata_length());
        // The earliest writers put the magic only at the start of the file.
        let is_orc = postscript
            .magic
            .as_deref()
            .is_none_or(|magic| magic == MAGIC);
        is_orc.then_some((postscript, length))
    };
    match decode() {
        Some(found) => Ok(found),
        None => bail!(
            BadData,
            "the file is not ORC, or is cut off: it doesn't end with a postscript"
        ),
    }
}
