//! Walks a local folder on several threads, in pages that are sorted and don't overlap.
//!
//! A task takes a stack of entries and visits them depth first, in key order. After a fixed amount
//! of work it returns a page and the rest of its stack, which is split among further tasks. Each
//! stack covers an unbroken run of keys, and so no two pages overlap.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use datafusion::common::runtime::JoinSet;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use mct_common::error::{Result, bail};

use super::ListRequest;
use crate::disk;
use crate::file_list::{FileList, FileListBuilder, Listed};

/// The entries that one task visits before it hands back the rest.
const ENTRIES_PER_TASK: usize = 2048;
/// More threads than most machines have cores, because a cold or remote disk makes them wait.
const MAX_TASKS: usize = 16;

/// A file, or a folder if its key is empty or ends with `/`.
struct Entry {
    key: String,
    /// `None` for a folder that the request names.
    parent: Option<Arc<Ancestor>>,
}

impl Entry {
    fn is_folder(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    fn name(&self) -> &str {
        let path = self.key.trim_end_matches('/');
        path.rsplit('/').next().unwrap_or(path)
    }
}

/// A folder on the way to an entry, kept in order to notice links that loop.
struct Ancestor {
    device: u64,
    inode: u64,
    parent: Option<Arc<Ancestor>>,
}

impl Ancestor {
    fn is_own_ancestor(&self) -> bool {
        std::iter::successors(self.parent.as_deref(), |above| above.parent.as_deref())
            .any(|above| above.device == self.device && above.inode == self.inode)
    }
}

/// Entries in falling key order, so that the last one is visited first.
type Stack = Vec<Entry>;

/// What one task did.
struct Visited {
    page: FileList,
    rest: Stack,
}

pub(crate) fn walk(root: PathBuf, request: ListRequest) -> BoxStream<'static, Result<FileList>> {
    let mut start = Stack::new();
    for prefix in &request.prefixes {
        start.push(Entry {
            key: prefix.clone(),
            parent: None,
        });
    }
    start.sort_by(|a, b| b.key.cmp(&a.key));
    let walk = Walk {
        visitor: Arc::new(Visitor { root, request }),
        waiting: vec![start],
        running: JoinSet::new(),
    };
    stream::try_unfold(walk, |mut walk| async move {
        Ok(walk.next_page().await?.map(|page| (page, walk)))
    })
    .boxed()
}

/// Hands stacks out to tasks, and collects their pages.
struct Walk {
    visitor: Arc<Visitor>,
    waiting: Vec<Stack>,
    running: JoinSet<Result<Visited>>,
}

impl Walk {
    async fn next_page(&mut self) -> Result<Option<FileList>> {
        loop {
            while self.running.len() < MAX_TASKS
                && let Some(stack) = self.waiting.pop()
            {
                let visitor = Arc::clone(&self.visitor);
                self.running.spawn_blocking(move || visitor.visit(stack));
            }
            let Some(finished) = self.running.join_next().await else {
                return Ok(None);
            };
            let Visited { page, rest } = finished??;
            self.share_out(rest);
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
    }

    /// Splits a stack at least in two, because even a few entries may be large folders.
    fn share_out(&mut self, mut stack: Stack) {
        let share = stack.len().div_ceil(2).min(ENTRIES_PER_TASK);
        while !stack.is_empty() {
            let start = stack.len().saturating_sub(share);
            self.waiting.push(stack.drain(start..).collect());
        }
    }
}

/// The part of a walk that its tasks share. Its methods block.
struct Visitor {
    root: PathBuf,
    request: ListRequest,
}

impl Visitor {
    fn visit(&self, mut stack: Stack) -> Result<Visited> {
        let mut page = FileListBuilder::default();
        // One buffer serves all the files.
        let mut etag = String::new();
        for _ in 0..ENTRIES_PER_TASK {
            let Some(entry) = stack.pop() else { break };
            if !self.is_in_range(&entry) {
                continue;
            }
            if entry.parent.is_some() && !(self.request.enter)(entry.name()) {
                page.push_sized(&entry.key, 0);
                continue;
            }
            let outcome = if entry.is_folder() {
                self.push_children(&entry, &mut stack)
            } else {
                self.list_file(&entry.key, &mut etag, &mut page)
            };
            match outcome {
                Ok(()) => {}
                Err(error) if entry.key.is_empty() => return Err(error),
                Err(error) => return Err(error.about(&entry.key)),
            }
        }
        Ok(Visited {
            page: page.finish()?,
            rest: stack,
        })
    }

    /// Whether a file is in the requested range, or a folder may hold files that are.
    fn is_in_range(&self, entry: &Entry) -> bool {
        let range = &self.request.range;
        let holds_start = |after: &str| entry.is_folder() && after.starts_with(&entry.key);
        range.contains(&entry.key) || range.after.as_deref().is_some_and(holds_start)
    }

    /// Passes over what has been deleted meanwhile, or is no regular file.
    fn list_file(&self, key: &str, etag: &mut String, page: &mut FileListBuilder) -> Result<()> {
        let path = self.root.join(key);
        let metadata = match disk::optional(fs::metadata(&path))? {
            Some(metadata) if metadata.is_file() => metadata,
            None if path.is_symlink() => bail!(BadData, "it is a symbolic link to nothing"),
            _ => return Ok(()),
        };
        disk::write_etag(&metadata, etag);
        page.push(Listed {
            key,
            size: metadata.len(),
            modified_micros: Some(disk::modified_micros(&metadata)),
            etag: Some(etag),
            ..Listed::default()
        });
        Ok(())
    }

    fn push_children(&self, folder: &Entry, stack: &mut Stack) -> Result<()> {
        let path = self.root.join(&folder.key);
        let Some(metadata) = disk::optional(fs::metadata(&path))? else {
            return Ok(());
        };
        let Some(children) = disk::optional(fs::read_dir(&path))? else {
            return Ok(());
        };
        let ancestor = Arc::new(Ancestor {
            device: metadata.dev(),
            inode: metadata.ino(),
            parent: folder.parent.clone(),
        });
        if ancestor.is_own_ancestor() {
            bail!(
                BadData,
                "it is a symbolic link to a folder that contains it"
            );
        }
        let first_child = stack.len();
        for child in children {
            let child = child?;
            let name = child.file_name();
            let text = name.to_string_lossy();
            if name.to_str().is_none() && (self.request.enter)(&text) {
                bail!(BadData, "the name {text} is not valid UTF-8");
            }
            let slash = if is_folder(&child)? { "/" } else { "" };
            stack.push(Entry {
                key: [&folder.key, &*text, slash].concat(),
                parent: Some(Arc::clone(&ancestor)),
            });
        }
        stack[first_child..].sort_unstable_by(|a, b| b.key.cmp(&a.key));
        Ok(())
    }
}

/// Follows a symbolic link, but makes no system call for any other entry.
fn is_folder(entry: &fs::DirEntry) -> io::Result<bool> {
    let kind = disk::optional(entry.file_type())?;
    Ok(kind.is_some_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir())))
}

/// The names of the folders directly inside `folder`, which need not exist.
pub(crate) fn subfolders_on_disk(folder: &Path) -> io::Result<Vec<String>> {
    let Some(entries) = disk::optional(fs::read_dir(folder))? else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        if is_folder(&entry)? {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}
