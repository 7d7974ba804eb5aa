//! One of a file's byte streams, decompressed a block at a time.

use std::cell::RefCell;

use bytes::{Buf, Bytes};
use mct_common::error::Result;
use orc_rust::proto::CompressionKind;

use super::corrupt;

#[derive(Debug, Clone, Copy)]
pub(super) struct Compression {
    pub kind: CompressionKind,
    pub block_size: usize,
}

/// Setting these up costs more than decoding a small file does.
struct Decompressors {
    output: Vec<u8>,
    zlib: flate2::Decompress,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

thread_local! {
    static DECOMPRESSORS: RefCell<Decompressors> =
        RefCell::new(Decompressors { output: Vec::new(), zlib: flate2::Decompress::new(false), zstd: None });
}

impl Compression {
    fn decompress(self, block: &[u8], into: &mut Vec<u8>) -> Result<()> {
        DECOMPRESSORS.with_borrow_mut(|Decompressors { output, zlib, zstd }| {
            output.resize(output.len().max(self.block_size + 1), 0);
            let length = match self.kind {
                CompressionKind::Zlib => {
                    zlib.reset(false);
                    match zlib
                        .decompress(block, output, flate2::FlushDecompress::Finish)
                        .map_err(corrupt)?
                    {
                        flate2::Status::StreamEnd => zlib.total_out() as usize,
                        _ => return Err(corrupt("a compressed block doesn't end")),
                    }
                }
                CompressionKind::Zstd => {
                    let zstd = if let Some(zstd) = zstd {
                        zstd
                    } else {
                        zstd.insert(zstd::bulk::Decompressor::new()?)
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
                CompressionKind::Lzo | CompressionKind::None => {
                    into.extend(lzokay_native::decompress_all(block, None).map_err(corrupt)?);
                    0
                }
            };
            into.extend_from_slice(&output[..length]);
            Ok(())
        })
    }

    /// Decodes one of the file's protobuf messages.
    pub fn message<M: prost::Message + Default>(self, raw: Bytes) -> Result<M> {
        const LARGEST: usize = 256 << 20;
        let mut stream = Stream::new(raw, self);
        stream.fill(LARGEST)?;
        M::decode(stream.ready).map_err(corrupt)
    }
}

pub(super) struct Stream {
    raw: Bytes,
    compression: Compression,
    ready: Bytes,
    at: usize,
}

impl Stream {
    pub fn new(raw: Bytes, compression: Compression) -> Self {
        let (raw, ready) = if compression.kind == CompressionKind::None {
            (Bytes::new(), raw)
        } else {
            (raw, Bytes::new())
        };
        Self {
            raw,
            compression,
            ready,
            at: 0,
        }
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
                .try_get_uint_le(3)
                .map_err(|_| corrupt("a block has no header"))? as usize;
            if header >> 1 > self.raw.len() {
                return Err(corrupt("a block overruns its stream"));
            }
            let block = self.raw.split_to(header >> 1);
            if header & 1 == 1 {
                ready.extend_from_slice(&block);
            } else {
                self.compression.decompress(&block, &mut ready)?;
            }
        }
        (self.ready, self.at) = (ready.into(), 0);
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

    #[inline]
    pub fn varint(&mut self) -> Result<u128> {
        let mut value = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(corrupt("a number is too long"))
    }
}
