//! Names as folders of the catalog.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures::TryStreamExt;
use mct_common::error::{Result, bail, quoted};
use mct_common::name::{SchemaName, TableName};
use mct_storage::{Folder, ListRequest, Register};
use percent_encoding::percent_decode_str;

/// The longest name of a folder that file systems take.
const MAX_NAME_BYTES: usize = 255;

/// A register that holds a value.
pub(super) struct LiveRegister {
    /// The parts of its name, below the folder that was listed.
    pub parts: Vec<String>,
    /// The number of its latest revision.
    pub revision: u64,
}

/// Percent-encodes all that a path or a URL would act on, and ASCII's capitals.
fn escape(name: &str) -> Result<String> {
    let mut escaped = String::new();
    for c in name.chars() {
        if c.is_ascii_lowercase()
            || c.is_ascii_digit()
            || c == '_'
            || (!c.is_ascii() && c.is_alphanumeric())
        {
            escaped.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                _ = write!(escaped, "%{byte:02x}");
            }
        }
    }
    if escaped.is_empty() || escaped.len() > MAX_NAME_BYTES {
        bail!(Invalid, "the name {} is empty or too long", quoted(name));
    }
    Ok(escaped)
}

fn unescape(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

pub(super) fn schema_path(name: &SchemaName) -> Result<String> {
    let project = escape(&name.project)?;
    let schema = escape(&name.schema)?;
    Ok(format!("{project}/{schema}"))
}

pub(super) fn table_path(name: &TableName) -> Result<String> {
    let schema = schema_path(&name.schema)?;
    let table = escape(&name.table)?;
    Ok(format!("{schema}/{table}"))
}

/// The registers below a folder that hold a value, in the order of their paths.
///
/// An empty revision marks a dropped name, so one listing tells which exist.
pub(super) async fn live_registers(folder: &Folder) -> Result<Vec<LiveRegister>> {
    // For each path, the number of its latest revision and whether that has content.
    let mut latest = BTreeMap::new();
    let mut pages = folder.list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        for (key, &size) in page.keys().zip(page.sizes()) {
            if let Some((path, file)) = key.rsplit_once('/')
                && let Some(revision) = Register::number_of(file)
            {
                let known = latest.entry(path.to_owned()).or_insert((0, false));
                *known = (*known).max((revision, size > 0));
            }
        }
    }
    let mut live = Vec::new();
    for (path, (revision, has_content)) in latest {
        if has_content {
            let parts = path.split('/').map(unescape).collect();
            live.push(LiveRegister { parts, revision });
        }
    }
    Ok(live)
}
