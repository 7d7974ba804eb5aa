//! Decompresses text files. The compression is told by their content, and only where that can't, by
//! their name.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;
use mct_common::error::{Error, error};

use crate::Source;

/// How a whole file is compressed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Zlib,
    Bzip2,
    Zstd,
    HadoopSnappy,
    FramedSnappy,
}

/// Bounds what a corrupt length can allocate. Hadoop's blocks are 256 KiB unless configured
/// otherwise.
const MAX_SNAPPY_BLOCK_BYTES: usize = 64 << 20;

impl Compression {
    /// How a file that starts with `head` is compressed, if it is.
    pub fn detect(head: &[u8], name: &str) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..]
            | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => Some(Self::Bzip2),
            [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => Some(Self::FramedSnappy),
            [0x78, 0x9c, ..] => Some(Self::Zlib),
            // zlib's other headers can also be text, such as `x` and then TEXTFILE's delimiter.
            [0x78, 0x01 | 0x5e | 0xda, ..]
                if name.ends_with(".deflate") || name.ends_with(".zlib") =>
            {
                Some(Self::Zlib)
            }
            // Hadoop's Snappy has no magic bytes. It starts with two small lengths, as do its LZ4
            // and LZO.
            [0..=3, ..] if name.ends_with(".snappy") => Some(Self::HadoopSnappy),
            [0, 0..=4, _, _, 0, 0..=4, _, _, 1..=255, ..]
                if !name.ends_with(".lz4") && !name.ends_with(".lzo_deflate") =>
            {
                let block_length = u32::from_be_bytes([0, head[1], head[2], head[3]]);
                let piece_length = snap::raw::decompress_len(&head[8..]).ok()?;
                (piece_length <= block_length as usize).then_some(Self::HadoopSnappy)
            }
            _ => None,
        }
    }

    /// The decompressed bytes of `source`.
    pub fn decoder(self, source: Source) -> io::Result<Source> {
        let decoder: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Zlib => Box::new(ZlibStreams(Some(ZlibDecoder::new(source)))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
            Self::HadoopSnappy => Box::new(HadoopSnappy {
                source,
                piece: io::Cursor::default(),
                left_in_block: 0,
            }),
            Self::FramedSnappy => Box::new(snap::read::FrameDecoder::new(source)),
        };
        Ok(Box::new(BufReader::new(decoder)))
    }
}

/// The store's errors pass through a decoder as they are. Any other is the file's fault.
pub(super) fn read_error(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|cause| {
        error!(
            BadData,
            "the compressed data is corrupt or cut off ({cause})"
        )
        .caused_by(cause)
    })
}

/// Files joined with `cat` or `getmerge` hold several streams.
struct ZlibStreams(Option<ZlibDecoder<Source>>);

impl Read for ZlibStreams {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let read = stream.read(into)?;
            if read > 0 || into.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(read);
            }
            let rest = self.0.take().map(ZlibDecoder::into_inner);
            self.0 = rest.map(ZlibDecoder::new);
        }
        Ok(0)
    }
}

/// Hadoop's framing of Snappy. Each block has its uncompressed length, then compressed pieces with
/// their lengths.
struct HadoopSnappy {
    source: Source,
    /// The current piece, decompressed.
    piece: io::Cursor<Vec<u8>>,
    /// The uncompressed bytes of the block that its later pieces hold.
    left_in_block: usize,
}

impl HadoopSnappy {
    fn read_length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.source.read_exact(&mut bytes)?;
        let length = u32::from_be_bytes(bytes) as usize;
        if length > MAX_SNAPPY_BLOCK_BYTES {
            Err(io::Error::other("a snappy block is too long"))
        } else {
            Ok(length)
        }
    }
}

impl Read for HadoopSnappy {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty() {
            if self.left_in_block == 0 {
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.left_in_block = self.read_length()?;
                continue;
            }
            let mut compressed = vec![0; self.read_length()?];
            self.source.read_exact(&mut compressed)?;
            let left = self
                .left_in_block
                .checked_sub(snap::raw::decompress_len(&compressed)?);
            self.left_in_block =
                left.ok_or_else(|| io::Error::other("a snappy block overruns its length"))?;
            self.piece = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&compressed)?);
        }
        self.piece.read(into)
    }
}
