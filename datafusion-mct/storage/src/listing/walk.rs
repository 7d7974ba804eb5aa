//! Walks a local folder on several threads, in pages that are sorted and don't overlap.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use mct_common::error::{Error, Result, bail};

use super::ListRequest;
use crate::disk;
use crate::file_list::{FileList, FileListBuilder, Listed};

/// The file system calls that one task makes before it hands back the rest.
const CALLS_PER_TASK: usize = 2048;

/// A file, or a folder if its key is empty or ends with `/`.
struct Entry {
    key: String,
    above: Option<Arc<Ancestor>>,
}

/// A folder on the way to an entry, kept to notice links that loop.
struct Ancestor {
    identity: (u64, u64),
    above: Option<Arc<Ancestor>>,
}

/// The batches of entries that wait, and those being read.
type Progress = (Vec<Vec<Entry>>, JoinSet<Result<(FileList, Vec<Entry>)>>);

struct Walk {
    root: PathBuf,
    request: ListRequest,
}

pub(crate) fn walk(root: PathBuf, request: ListRequest) -> BoxStream<'static, Result<FileList>> {
    let mut start: Vec<_> = request
        .prefixes
        .iter()
        .map(|key| Entry {
            key: key.clone(),
            above: None,
        })
        .collect();
    start.sort_by(|a, b| b.key.cmp(&a.key));
    let walk = Arc::new(Walk { root, request });
    let state: Progress = (vec![start], JoinSet::new());
    let next_page = move |(mut waiting, mut running): Progress| {
        let walk = Arc::clone(&walk);
        async move {
            loop {
                // More threads than cores, because a cold or remote disk makes them wait.
                while running.len() < 16
                    && let Some(entries) = waiting.pop()
                {
                    let walk = Arc::clone(&walk);
                    running.spawn_blocking(move || walk.visit(entries));
                }
                let Some(finished) = running.join_next().await else {
                    return Ok(None);
                };
                let (page, mut rest) = finished??;
                let share = rest.len().div_ceil(2).min(CALLS_PER_TASK);
                while !rest.is_empty() {
                    waiting.push(rest.drain(rest.len().saturating_sub(share)..).collect());
                }
                if !page.is_empty() {
                    return Ok(Some((page, (waiting, running))));
                }
            }
        }
    };
    stream::try_unfold(state, next_page).boxed()
}

impl Walk {
    /// Lists from the end of `stack`, which is in falling key order, and returns what is left of it.
    fn visit(&self, mut stack: Vec<Entry>) -> Result<(FileList, Vec<Entry>)> {
        let mut page = FileListBuilder::default();
        let mut etag = String::new();
        for _ in 0..CALLS_PER_TASK {
            let Some(entry) = stack.pop() else { break };
            let key = entry.key.as_str();
            let is_folder = key.is_empty() || key.ends_with('/');
            if !self.in_range(key, is_folder) {
                continue;
            }
            let name = key.trim_end_matches('/').rsplit('/').next().unwrap_or(key);
            let about = |error: Error| {
                if key.is_empty() {
                    error
                } else {
                    error.about(key)
                }
            };
            if entry.above.is_some() && !(self.request.enter)(name) {
                page.push_sized(key, 0);
            } else if is_folder {
                self.expand(&entry, &mut stack).map_err(about)?;
            } else if let Some(metadata) = self.metadata(key).map_err(about)? {
                disk::write_etag(&metadata, &mut etag);
                let modified_micros = Some(disk::modified_micros(&metadata));
                page.push(Listed {
                    key,
                    size: metadata.len(),
                    modified_micros,
                    etag: Some(&etag),
                    ..Listed::default()
                });
            }
        }
        Ok((page.finish()?, stack))
    }

    fn in_range(&self, key: &str, is_folder: bool) -> bool {
        let range = &self.request.range;
        range
            .through
            .as_deref()
            .is_none_or(|through| key <= through)
            && range
                .after
                .as_deref()
                .is_none_or(|after| key > after || (is_folder && after.starts_with(key)))
    }

    /// `None` for what was deleted meanwhile, or is no regular file.
    fn metadata(&self, key: &str) -> Result<Option<fs::Metadata>> {
        let path = self.root.join(key);
        match disk::optional(fs::metadata(&path))? {
            None if path.is_symlink() => bail!(BadData, "it is a symbolic link to nothing"),
            found => Ok(found.filter(fs::Metadata::is_file)),
        }
    }

    fn expand(&self, folder: &Entry, stack: &mut Vec<Entry>) -> Result<()> {
        let path = self.root.join(&folder.key);
        let (Some(metadata), Some(children)) = (
            disk::optional(fs::metadata(&path))?,
            disk::optional(fs::read_dir(&path))?,
        ) else {
            return Ok(());
        };
        let identity = (metadata.dev(), metadata.ino());
        if std::iter::successors(folder.above.as_deref(), |a| a.above.as_deref())
            .any(|a| a.identity == identity)
        {
            bail!(
                BadData,
                "it is a symbolic link to a folder that contains it"
            );
        }
        let above = Some(Arc::new(Ancestor {
            identity,
            above: folder.above.clone(),
        }));
        let first = stack.len();
        for child in children {
            let child = child?;
            let name = child.file_name();
            let text = name.to_string_lossy();
            if name.to_str().is_none() && (self.request.enter)(&text) {
                bail!(BadData, "the name {text} is not valid UTF-8");
            }
            let key = [
                &*folder.key,
                &*text,
                if is_folder(&child)? { "/" } else { "" },
            ]
            .concat();
            stack.push(Entry {
                key,
                above: above.clone(),
            });
        }
        stack[first..].sort_unstable_by(|a, b| b.key.cmp(&a.key));
        Ok(())
    }
}

fn is_folder(entry: &fs::DirEntry) -> std::io::Result<bool> {
    let kind = disk::optional(entry.file_type())?;
    Ok(kind.is_some_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir())))
}

pub(crate) fn subfolders_on_disk(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in disk::optional(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if is_folder(&entry)? {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}
