//! Which programs write statistics that can be trusted, as told by a footer's `created_by`.
//!
//! A wrong bound or NULL count drops rows without a trace, so a writer that isn't listed is not
//! trusted.

/// Major and minor.
pub(super) type Version = (u32, u32);

/// The first versions of a writer whose statistics are right.
struct KnownWriter {
    name: &'static str,
    /// For booleans, signed numbers, dates and times.
    signed: Version,
    /// For unsigned integers, strings, and decimals that are stored as bytes.
    unsigned: Version,
    /// From here on, a string bound that is marked as exact is a value of the column.
    exact_strings: Version,
}

pub(super) const PARQUET_MR: &str = "parquet-mr";

const KNOWN_WRITERS: [KnownWriter; 8] = [
    // Bytes were compared as signed until 1.10.
    KnownWriter {
        name: PARQUET_MR,
        signed: (1, 6),
        unsigned: (1, 10),
        exact_strings: (1, 10),
    },
    KnownWriter {
        name: "parquet-mr-trino",
        signed: (0, 0),
        unsigned: (0, 0),
        exact_strings: (0, 0),
    },
    // Decimals were misordered until 4, a dictionary's NULLs uncounted until 6, and its later
    // chunks left out until 12.
    KnownWriter {
        name: "parquet-cpp-arrow",
        signed: (6, 0),
        unsigned: (12, 0),
        exact_strings: (12, 0),
    },
    // Early versions misordered decimals, and cut bounds that must stay whole.
    KnownWriter {
        name: "parquet-rs",
        signed: (24, 0),
        unsigned: (50, 0),
        exact_strings: (50, 0),
    },
    // These versions were the first to be built on the versions of parquet-rs above.
    KnownWriter {
        name: "datafusion",
        signed: (13, 0),
        unsigned: (35, 0),
        exact_strings: (35, 0),
    },
    // Earlier versions give an ENUM the bounds of its type, which need not be values of the column.
    KnownWriter {
        name: "DuckDB",
        signed: (1, 0),
        unsigned: (1, 0),
        exact_strings: (1, 5),
    },
    // Earlier ones counted a dictionary's NULLs once for each page, and most don't give their
    // version.
    KnownWriter {
        name: "Polars (python)",
        signed: (2, 2),
        unsigned: (2, 2),
        exact_strings: (2, 2),
    },
    KnownWriter {
        name: "impala",
        signed: (2, 9),
        unsigned: (2, 9),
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

    /// Whether its bounds and NULL counts hold for types that compare as signed numbers.
    pub fn orders_signed(self) -> bool {
        self.known()
            .is_some_and(|known| self.version >= known.signed)
    }

    /// Whether they hold for unsigned integers, and for types that are stored as bytes.
    pub fn orders_unsigned(self) -> bool {
        self.known()
            .is_some_and(|known| self.version >= known.unsigned)
    }

    /// Whether a string bound that it marks as exact is a value of the column.
    pub fn marks_exact_strings(self) -> bool {
        self.known()
            .is_some_and(|known| self.version >= known.exact_strings)
    }
}

/// Reads the start of `1.2.3` or `v1.2`.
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
