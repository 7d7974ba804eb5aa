//! The version of the stored forms.

use serde::Deserialize;

use crate::error::{Result, bail};

/// The version of everything that this release stores.
pub const FORMAT_VERSION: u32 = 2;

/// Refuses a stored JSON document that a newer release wrote.
pub fn check_format_version(document: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    match serde_json::from_slice::<Versioned>(document)?.format_version {
        ..=FORMAT_VERSION => Ok(()),
        newer => bail!(
            Invalid,
            "it was written in format version {newer} by a newer release, and this one reads up to version \
             {FORMAT_VERSION}. Upgrade to open it"
        ),
    }
}
