//! Which programs write statistics that can be trusted, as told by a footer's `created_by`.
//!
//! A wrong bound or NULL count drops rows without a trace, so a writer that isn't listed is not trusted.

/// Major and minor.
pub(super) type Version = (u32, u32);

/// The first versions of a writer whose statistics are right.
struct KnownWriter {
    name: &'static str,
    /// For booleans, numbers, dates and times.
    numbers: Version,
    /// For strings, and decimals that are stored as bytes.
    bytes: Version,
    /// From here on, a string bound that is marked as exact is a value of the column.
    exact_strings: Version,
}

pub(super) const PARQUET_MR: &str = "parquet-mr";

const KNOWN_WRITERS: [KnownWriter; 8] = [
    // Bytes were compared as signed until 1.10.
    KnownWriter {
        name: PARQUET_MR,
        numbers: (1, 6),
        bytes: (1, 10),
        exact_strings: (1, 10),
    },
    KnownWriter {
        name: "parquet-mr-trino",
        numbers: (0, 0),
        bytes: (0, 0),
        exact_strings: (0, 0),
    },
    // Decimals were misordered until 4, a dictionary's NULLs uncounted until 6, and its later chunks left out until 12.
    KnownWriter {
        name: "parquet-cpp-arrow",
        numbers: (6, 0),
        bytes: (12, 0),
        exact_strings: (12, 0),
    },
    // Early versions misordered decimals, and cut bounds that must stay whole.
    KnownWriter {
        name: "parquet-rs",
        numbers: (24, 0),
        bytes: (50, 0),
        exact_strings: (50, 0),
    },
    // The versions that were built on those.
    KnownWriter {
        name: "datafusion",
        numbers: (13, 0),
        bytes: (35, 0),
        exact_strings: (35, 0),
    },
    // An ENUM's bounds are those of its type.
    KnownWriter {
        name: "DuckDB",
        numbers: (1, 0),
        bytes: (1, 0),
        exact_strings: (1, 5),
    },
    // Earlier ones counted a dictionary's NULLs once for each page, and most don't give their version.
    KnownWriter {
        name: "Polars (python)",
        numbers: (2, 2),
        bytes: (2, 2),
        exact_strings: (2, 2),
    },
    KnownWriter {
        name: "impala",
        numbers: (2, 9),
        bytes: (2, 9),
        exact_strings: (2, 9),
    },
];

/// The program that wrote a file.
#[derive(Debug, Clone, Copy)]
pub(super) struct Writer<'a> {
    pub name: &'a str,
    pub version: Version,
}

impl<'a> Writer<'a> {
    /// Reads `NAME version 1.2.3 (build ..)`.
    pub fn parse(created_by: Option<&'a str>) -> Option<Self> {
        let (name, version) = created_by?.split_once(" version ")?;
        Some(Self {
            name,
            version: parse_version(version)?,
        })
    }

    fn known(self) -> Option<&'static KnownWriter> {
        KNOWN_WRITERS.iter().find(|known| known.name == self.name)
    }

    /// Whether its bounds and NULL counts hold. Bytes and unsigned integers are `is_unsigned`.
    pub fn is_trusted(self, is_unsigned: bool) -> bool {
        self.known().is_some_and(|known| {
            self.version
                >= if is_unsigned {
                    known.bytes
                } else {
                    known.numbers
                }
        })
    }

    pub fn marks_exact_strings(self) -> bool {
        self.known()
            .is_some_and(|known| self.version >= known.exact_strings)
    }
}

pub(super) fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text
        .trim_start_matches('v')
        .split(|c: char| !c.is_ascii_digit());
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers
        .next()
        .and_then(|minor| minor.parse().ok())
        .unwrap_or(0);
    Some((major, minor))
}
