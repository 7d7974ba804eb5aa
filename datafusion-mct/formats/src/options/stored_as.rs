//! The formats, by the names that statements give them.

use mct_common::error::{Result, bail, quoted};
use serde::{Deserialize, Serialize};

/// The SerDe or storage handler that reads a table's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredAs {
    Csv,
    Tsv,
    CsvHandler,
    TsvHandler,
    OpenCsv,
    Textfile,
    MultiDelimit,
    Json,
    Parquet,
    Orc,
}

impl StoredAs {
    /// The format that follows STORED AS.
    pub fn from_keyword(keyword: &str) -> Result<Self> {
        Ok(match keyword.to_uppercase().as_str() {
            "CSV" => Self::Csv,
            "TSV" => Self::Tsv,
            "TEXTFILE" => Self::Textfile,
            "JSON" | "JSONFILE" | "NDJSON" => Self::Json,
            "PARQUET" | "PARQUETFILE" => Self::Parquet,
            "ORC" | "ORCFILE" => Self::Orc,
            other => bail!(
                Invalid,
                "the format {} is not supported. Use CSV, TSV, TEXTFILE, JSON, PARQUET or ORC",
                quoted(other)
            ),
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Csv | Self::CsvHandler | Self::OpenCsv => "csv",
            Self::Tsv | Self::TsvHandler => "tsv",
            Self::Textfile | Self::MultiDelimit => "textfile",
            Self::Json => "json",
            Self::Parquet => "parquet",
            Self::Orc => "orc",
        }
    }
}
