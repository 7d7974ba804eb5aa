//! Names as folders of the catalog.

use std::fmt::Write;

use futures::TryStreamExt;
use mct_common::error::{Result, bail, quoted};
use mct_common::name::{SchemaName, TableName};
use mct_storage::{Folder, ListRequest, Register};

/// Leaves nothing in a name that a path or a URL would act on.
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
            c.encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| _ = write!(escaped, "%{byte:02x}"));
        }
    }
    if escaped.is_empty() || escaped.len() > 255 {
        bail!(Invalid, "the name {} is empty or too long", quoted(name));
    }
    Ok(escaped)
}

pub(super) fn schema_path(name: &SchemaName) -> Result<String> {
    Ok(format!(
        "{}/{}",
        escape(&name.project)?,
        escape(&name.schema)?
    ))
}

pub(super) fn table_path(name: &TableName) -> Result<String> {
    Ok(format!(
        "{}/{}",
        schema_path(&name.schema)?,
        escape(&name.table)?
    ))
}

/// The registers below a folder that hold a value: the parts of each one's name, and its revision.
///
/// An empty revision marks a dropped name, so one listing tells which exist.
pub(super) async fn live_registers(folder: &Folder) -> Result<Vec<(Vec<String>, u64)>> {
    let mut latest = std::collections::BTreeMap::new();
    let mut pages = folder.list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        for (key, &size) in page.keys().zip(page.sizes()) {
            if let Some((path, number)) = key
                .rsplit_once('/')
                .and_then(|(path, file)| Some((path, Register::number_of(file)?)))
            {
                let known = latest.entry(path.to_owned()).or_insert((0, false));
                *known = (*known).max((number, size > 0));
            }
        }
    }
    let parts = |path: &str| {
        path.split('/')
            .map(|part| {
                percent_encoding::percent_decode_str(part)
                    .decode_utf8_lossy()
                    .into_owned()
            })
            .collect()
    };
    Ok(latest
        .into_iter()
        .filter(|(_, (_, live))| *live)
        .map(|(path, (number, _))| (parts(&path), number))
        .collect())
}
