//! Keeps a statement from deleting files that are not its table's own.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_formats::{HEAD_BYTES, Resemblance};
use mct_manifest::layout::write_of;
use mct_scan::dataset::Dataset;
use mct_storage::{FileList, FileRef, ListRequest, Location, Overlap};

/// How many files have their first bytes read at once.
const CONCURRENT_READS: usize = 256;

/// Refuses to reach through a symbolic link.
pub(super) fn check_stays_inside<'k>(
    dataset: &Dataset,
    keys: impl Iterator<Item = &'k String>,
) -> Result<()> {
    let table = dataset.folder()?;
    let folders: HashSet<&str> = keys
        .filter_map(|key| key.rfind('/').map(|slash| &key[..=slash]))
        .collect();
    let link = folders
        .into_iter()
        .find_map(|folder| table.link_above(folder));
    if let Some(link) = link {
        bail!(
            Invalid,
            "{} is a symbolic link, and a write doesn't reach outside its table. Nothing changed",
            dataset.location.file(link)
        );
    }
    Ok(())
}

/// Refuses to delete another table's files, files of another kind, and keys that can't be named in
/// a request.
pub(super) async fn check_may_delete(dataset: &Dataset, files: &[FileList]) -> Result<()> {
    let folder = dataset.folder()?;
    let mut keys = files.iter().flat_map(FileList::keys);
    if let Some(key) = keys.find(|key| !folder.is_addressable(key)) {
        bail!(
            BadData,
            "{} can't be deleted: it has an empty, `.` or `..` segment or a control character. \
             Nothing changed",
            dataset.location.file(key)
        );
    }
    // No external table lies in the warehouse.
    if !files.is_empty() && dataset.definition.location.is_some() {
        check_other_tables(dataset, files).await?;
    }
    check_kinds(dataset, files).await
}

/// Refuses to drop a managed table whose folder holds files of another kind.
pub async fn check_may_drop(dataset: &Dataset) -> Result<()> {
    let mut pages = dataset.folder()?.list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        let is_visible = |key: &str| {
            key.split('/')
                .all(|segment| dataset.layout.may_enter(segment))
        };
        let has_data = page
            .keys()
            .zip(page.sizes())
            .map(|(key, &size)| Some(size > 0 && is_visible(key)));
        check_kinds(dataset, &[page.filter(&has_data.collect())?]).await?;
    }
    Ok(())
}

/// Refuses to delete a file that another table of the catalog reads as its own.
async fn check_other_tables(dataset: &Dataset, files: &[FileList]) -> Result<()> {
    let Some(owner) = &dataset.owner else {
        return Ok(());
    };
    for (name, other) in owner.all_tables().await? {
        let Some(location) = &other.location else {
            continue;
        };
        let Some(overlap) = Location::parse(location)?.overlap(&dataset.location) else {
            continue;
        };
        let layout = other.layout()?;
        if overlap.is_same_folder() && layout.has_same_folders(&dataset.layout) {
            continue;
        }
        let is_theirs = |key: &&str| {
            let is_read = overlap
                .key_here(key)
                .is_some_and(|there| layout.is_member(&there));
            // A table that only reads our files, from further up, doesn't own them.
            let is_ours = write_of(key).is_some() && dataset.layout.is_directly_in_partition(key);
            is_read && (matches!(overlap, Overlap::LiesIn(_)) || !is_ours)
        };
        if let Some(key) = files.iter().flat_map(FileList::keys).find(is_theirs) {
            bail!(
                Invalid,
                "the overwrite would delete {}, which is a file of the table {name}. Nothing \
                 changed. Give the tables separate locations, or write through {name}",
                dataset.location.file(key)
            );
        }
    }
    Ok(())
}

/// Judges each file by its name or, where that doesn't tell, by its first bytes.
async fn check_kinds(dataset: &Dataset, files: &[FileList]) -> Result<()> {
    let folder = dataset.folder()?;
    let resemblance = Resemblance::new(dataset.definition.files(), &dataset.format);
    let by_name = |key: &str| resemblance.by_name(key, write_of(key).is_some());
    let doubtful = files.iter().flat_map(|page| {
        (0..page.len())
            .filter(|&row| by_name(page.key(row)) != Some(true))
            .map(|row| page.file(row))
    });
    let check = async |file: FileRef| {
        let is_own = match by_name(&file.key) {
            Some(is_own) => is_own,
            None => {
                let range = 0..file.size.min(HEAD_BYTES as u64);
                let head = folder.read_ranges(&file, vec![range]).await;
                let head = head.map_err(|error| dataset.file_error(&file.key, error))?;
                resemblance.by_content(&file.key, &head[0])
            }
        };
        if !is_own {
            bail!(
                Invalid,
                "the statement would delete {}, which is not {} as the files of {} are. Nothing \
                 changed. Move or delete the file first",
                dataset.location.file(&file.key),
                dataset.definition.stored_as.name().to_uppercase(),
                dataset.name
            );
        }
        Ok(())
    };
    stream::iter(doubtful.map(check).collect_vec())
        .buffered(CONCURRENT_READS)
        .try_collect()
        .await
}
