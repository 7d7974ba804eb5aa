//! From a file's bytes to UTF-8: decompression, chosen by content, and transcoding.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{DecoderResult, Encoding};
use mct_common::error::{Error, error};

pub(super) type Source = Box<dyn BufRead + Send>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Zlib,
    Bzip2,
    Zstd,
    HadoopSnappy,
    FramedSnappy,
}

/// Hadoop's blocks are 256 KiB unless configured otherwise.
const LARGEST_SNAPPY_BLOCK: usize = 64 << 20;

impl Compression {
    pub fn detect(head: &[u8], name: &str) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..]
            | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => Some(Self::Bzip2),
            [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => Some(Self::FramedSnappy),
            // zlib's other headers are also text, such as `x` and TEXTFILE's delimiter.
            [0x78, 0x9c, ..] => Some(Self::Zlib),
            [0x78, 0x01 | 0x5e | 0xda, ..]
                if name.ends_with(".deflate") || name.ends_with(".zlib") =>
            {
                Some(Self::Zlib)
            }
            [0..=3, ..] if name.ends_with(".snappy") => Some(Self::HadoopSnappy),
            [0, 0..=4, _, _, 0, 0..=4, _, _, 1..=255, ..]
                if !name.ends_with(".lz4") && !name.ends_with(".lzo_deflate") =>
            {
                let (block, first) = (
                    u32::from_be_bytes([0, head[1], head[2], head[3]]),
                    snap::raw::decompress_len(&head[8..]).ok()?,
                );
                (first <= block as usize).then_some(Self::HadoopSnappy)
            }
            _ => None,
        }
    }

    pub fn decoder(self, source: Source) -> io::Result<Source> {
        let decoder: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Zlib => Box::new(ZlibStreams(Some(flate2::bufread::ZlibDecoder::new(source)))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
            Self::HadoopSnappy => Box::new(HadoopSnappy {
                source,
                block: io::Cursor::default(),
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

/// Names what a file is, if it begins as one of the binary formats that turn up in text tables.
pub(super) fn binary_format(head: &[u8]) -> Option<&'static str> {
    const MAGIC: [(&[u8], &str); 10] = [
        (b"PAR1", "Parquet"),
        (b"ORC", "ORC"),
        (b"Obj\x01", "Avro"),
        (b"SEQ", "a SequenceFile"),
        (b"RCF", "an RCFile"),
        (b"PK\x03\x04", "a zip archive or an Excel workbook"),
        (b"\xfd7zXZ", "compressed with xz"),
        (b"\x04\x22\x4d\x18", "compressed with LZ4"),
        (b"\x89LZO", "compressed with LZO"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    ];
    let (_, name) = MAGIC.iter().find(|(magic, _)| head.starts_with(magic))?;
    let head = &head[..head.len().min(4096)];
    (head.contains(&0) || std::str::from_utf8(head).is_err_and(|error| error.error_len().is_some()))
        .then_some(name)
}

/// Files joined with `cat` or `getmerge` hold several streams.
struct ZlibStreams(Option<flate2::bufread::ZlibDecoder<Source>>);

impl Read for ZlibStreams {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let read = stream.read(into)?;
            if read > 0 || into.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(read);
            }
            self.0 = self
                .0
                .take()
                .map(|stream| flate2::bufread::ZlibDecoder::new(stream.into_inner()));
        }
        Ok(0)
    }
}

/// Blocks of: the uncompressed length, then compressed pieces with their own lengths.
struct HadoopSnappy {
    source: Source,
    block: io::Cursor<Vec<u8>>,
    left_in_block: usize,
}

impl HadoopSnappy {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.source.read_exact(&mut bytes)?;
        let length = u32::from_be_bytes(bytes) as usize;
        if length > LARGEST_SNAPPY_BLOCK {
            Err(io::Error::other("a snappy block is too long"))
        } else {
            Ok(length)
        }
    }
}

impl Read for HadoopSnappy {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() {
            if self.left_in_block == 0 {
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.left_in_block = self.length()?;
                continue;
            }
            let mut compressed = vec![0; self.length()?];
            self.source.read_exact(&mut compressed)?;
            let left = self
                .left_in_block
                .checked_sub(snap::raw::decompress_len(&compressed)?);
            self.left_in_block =
                left.ok_or_else(|| io::Error::other("a snappy block overruns its length"))?;
            self.block = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&compressed)?);
        }
        self.block.read(into)
    }
}

/// Text in another encoding, as UTF-8. What isn't valid in it becomes a byte that isn't valid UTF-8 either,
/// so that one check finds both and knows the line.
pub(super) struct Transcoder {
    source: Source,
    decoder: Option<encoding_rs::Decoder>,
}

impl Transcoder {
    pub fn wrap(source: Source, encoding: &'static Encoding) -> Source {
        Box::new(BufReader::new(Self {
            source,
            decoder: Some(encoding.new_decoder()),
        }))
    }
}

impl Read for Transcoder {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = self.source.fill_buf()?;
            let (last, room) = (input.is_empty(), into.len().saturating_sub(1));
            let (outcome, read, mut written) =
                decoder.decode_to_utf8_without_replacement(input, &mut into[..room], last);
            self.source.consume(read);
            match outcome {
                DecoderResult::Malformed(..) => {
                    into[written] = 0xff;
                    written += 1;
                }
                DecoderResult::InputEmpty if last => self.decoder = None,
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
