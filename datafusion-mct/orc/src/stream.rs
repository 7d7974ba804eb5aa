//! One of a file's byte streams, decompressed a block at a time.

use std::cell::RefCell;

use bytes::{Buf, Bytes};
use mct_common::error::Result;
use orc_rust::proto::CompressionKind;

use crate::{BLOCK_HEADER_BYTES, corrupt};

/// Bounds what a corrupt footer can expand to.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// How all of a file's streams are compressed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Compression {
    pub kind: CompressionKind,
    /// The most that a block holds before compression.
    pub block_size: usize,
}

/// What each thread keeps for decompressing. Setting it up costs more than decoding a small file
/// does.
struct Decompressors {
    output: Vec<u8>,
    zlib: flate2::Decompress,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

thread_local! {
    static DECOMPRESSORS: RefCell<Decompressors> = RefCell::new(Decompressors {
        output: Vec::new(),
        zlib: flate2::Decompress::new(false),
        zstd: None,
    });
}

impl Decompressors {
    /// Appends a block's content to `into`.
    fn decompress(
        &mut self,
        compression: Compression,
        block: &[u8],
        into: &mut Vec<u8>,
    ) -> Result<()> {
        // The extra byte lets zlib see the end of a full block.
        let output = &mut self.output;
        output.resize(output.len().max(compression.block_size + 1), 0);
        let length = match compression.kind {
            CompressionKind::Zlib => {
                // The blocks have no zlib header.
                self.zlib.reset(false);
                let status = self
                    .zlib
                    .decompress(block, output, flate2::FlushDecompress::Finish)
                    .map_err(corrupt)?;
                if status != flate2::Status::StreamEnd {
                    return Err(corrupt("a compressed block doesn't end"));
                }
                self.zlib.total_out() as usize
            }
            CompressionKind::Zstd => {
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    unset => unset.insert(zstd::bulk::Decompressor::new()?),
                };
                zstd.decompress_to_buffer(block, &mut output[..])
                    .map_err(corrupt)?
            }
            CompressionKind::Snappy => snap::raw::Decoder::new()
                .decompress(block, output)
                .map_err(corrupt)?,
            CompressionKind::Lz4 => {
                lz4_flex::block::decompress_into(block, output).map_err(corrupt)?
            }
            CompressionKind::Lzo => {
                into.extend(lzokay_native::decompress_all(block, None).map_err(corrupt)?);
                return Ok(());
            }
            CompressionKind::None => {
                into.extend_from_slice(block);
                return Ok(());
            }
        };
        into.extend_from_slice(&output[..length]);
        Ok(())
    }
}

impl Compression {
    /// Decodes one of the file's protobuf messages.
    pub fn message<M: prost::Message + Default>(self, raw: Bytes) -> Result<M> {
        let mut stream = Stream::new(raw, self);
        stream.fill(MAX_MESSAGE_BYTES)?;
        M::decode(stream.ready).map_err(corrupt)
    }
}

/// Reads one stream from its start.
pub(crate) struct Stream {
    /// The blocks that are yet to be decompressed.
    raw: Bytes,
    compression: Compression,
    /// Decompressed bytes, of which those from `at` on are yet to be taken.
    ready: Bytes,
    at: usize,
}

impl Stream {
    pub fn new(raw: Bytes, compression: Compression) -> Self {
        let mut stream = Self {
            raw: Bytes::new(),
            compression,
            ready: Bytes::new(),
            at: 0,
        };
        match compression.kind {
            // Without compression a stream has no blocks, and is not copied.
            CompressionKind::None => stream.ready = raw,
            _ => stream.raw = raw,
        }
        stream
    }

    /// Decompresses until `length` bytes are ready or the stream ends.
    #[cold]
    fn fill(&mut self, length: usize) -> Result<()> {
        if self.raw.is_empty() {
            return Ok(());
        }
        let mut ready = self.ready[self.at..].to_vec();
        while ready.len() < length && !self.raw.is_empty() {
            let header = self
                .raw
                .try_get_uint_le(BLOCK_HEADER_BYTES)
                .map_err(|_| corrupt("a block has no header"))?;
            let block_length = (header >> 1) as usize;
            let is_uncompressed = header & 1 == 1;
            if block_length > self.raw.len() {
                return Err(corrupt("a block overruns its stream"));
            }
            let block = self.raw.split_to(block_length);
            if is_uncompressed {
                ready.extend_from_slice(&block);
            } else {
                DECOMPRESSORS
                    .with_borrow_mut(|own| own.decompress(self.compression, &block, &mut ready))?;
            }
        }
        self.ready = ready.into();
        self.at = 0;
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&[u8]> {
        if length > self.ready.len() - self.at {
            self.fill(length)?;
            if length > self.ready.len() - self.at {
                return Err(corrupt("a column ends early"));
            }
        }
        self.at += length;
        Ok(&self.ready[self.at - length..self.at])
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A number stored seven bits to a byte, lowest first. The top bit says that more follow.
    #[inline]
    pub fn varint(&mut self) -> Result<u128> {
        let mut value = 0;
        for shift in (0..u128::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(corrupt("a number is too long"))
    }
}
