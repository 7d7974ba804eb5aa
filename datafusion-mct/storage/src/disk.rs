//! Reads and durable writes on a local disk. Every function blocks.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, ErrorKind as IoKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;
use mct_common::error::{Error, Result, bail, error};
use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use crate::file_list::{FileList, FileRef};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_MICRO: i64 = 1000;

/// Puts a file's ETag in `etag`: its modification time, then its change time, in hexadecimal.
///
/// It leaves the inode out, which a remount can change. A refresh compares all of it, and so sees
/// a replacement that kept the old time. A read compares the first part only, so that `chmod`
/// fails no query.
pub(crate) fn write_etag(metadata: &fs::Metadata, etag: &mut String) {
    let modified = modified_nanos(metadata);
    let changed = nanos(metadata.ctime(), metadata.ctime_nsec());
    etag.clear();
    _ = write!(etag, "{modified:x}-{changed:x}");
}

/// The modification time in an ETag of [`write_etag`]'s. `None` for any other text, such as the
/// ETag in a cache that was last refreshed through a store.
fn modified_in_etag(etag: &str) -> Option<i64> {
    let (modified, changed) = etag.split_once('-')?;
    u64::from_str_radix(changed, 16).ok()?;
    Some(u64::from_str_radix(modified, 16).ok()? as i64)
}

fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.wrapping_mul(NANOS_PER_SECOND).wrapping_add(nanos)
}

fn modified_nanos(metadata: &fs::Metadata) -> i64 {
    nanos(metadata.mtime(), metadata.mtime_nsec())
}

pub(crate) fn modified_micros(metadata: &fs::Metadata) -> i64 {
    modified_nanos(metadata).div_euclid(NANOS_PER_MICRO)
}

/// Makes a folder, and marks it as in use until the handle is dropped or its process ends.
/// `None` if it can't be marked.
pub(crate) fn lock(folder: &Path) -> Option<File> {
    fs::create_dir_all(folder).ok()?;
    let handle = File::open(folder).ok()?;
    handle.lock().ok()?;
    Some(handle)
}

/// `None` where the file system has no locks, or the folder is gone.
pub(crate) fn is_locked(folder: &Path) -> Option<bool> {
    match File::open(folder).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(fs::TryLockError::WouldBlock) => Some(true),
        Err(fs::TryLockError::Error(_)) => None,
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), IoKind::NotFound | IoKind::NotADirectory)
}

/// Turns "no such file" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The error for a listed file that can't be opened.
fn open_error(error: io::Error) -> Error {
    if is_missing(&error) {
        error!(Stale, "the file is gone")
    } else {
        error.into()
    }
}

/// Call it after reading, so that a write during the read is caught too, and before reporting a
/// failed read, which a change would explain.
fn check_unchanged(file: &File, size: u64, etag: Option<&str>) -> Result<()> {
    let now = file.metadata()?;
    let listed_time = etag.and_then(modified_in_etag);
    if now.len() != size || listed_time.is_some_and(|time| time != modified_nanos(&now)) {
        bail!(Stale, "the file has changed");
    }
    Ok(())
}

/// Reads parts of a file as it was listed, or fails as stale.
pub(crate) fn read_ranges(
    path: &Path,
    listed: &FileRef,
    ranges: &[Range<u64>],
) -> Result<Vec<Bytes>> {
    let file = File::open(path).map_err(open_error)?;
    let mut parts = Vec::with_capacity(ranges.len());
    for range in ranges {
        let part = read_range(&file, range);
        check_unchanged(&file, listed.size, listed.etag.as_deref())?;
        parts.push(part?);
    }
    Ok(parts)
}

fn read_range(mut file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    // Unlike `read_exact`, this doesn't fill the buffer with zeros first.
    let count = file.take(length).read_to_end(&mut bytes)?;
    if count as u64 != length {
        return Err(IoKind::UnexpectedEof.into());
    }
    Ok(bytes.into())
}

/// Reads whole files, as they were listed, into one allocation.
pub(crate) fn read_files(folder: &Path, files: &FileList) -> Vec<Result<Bytes>> {
    let folder = match File::open(folder) {
        Ok(folder) => folder,
        Err(error) => return vec![Err(open_error(error)); files.len()],
    };
    let mut buffer = vec![0; files.bytes() as usize];
    let mut ranges = Vec::with_capacity(files.len());
    let mut start = 0;
    for (row, &size) in files.sizes().iter().enumerate() {
        let range = start..start + size as usize;
        start = range.end;
        let content = &mut buffer[range.clone()];
        let outcome = read_whole(&folder, files.key(row), files.etag(row), content);
        ranges.push(outcome.map(|()| range));
    }
    let buffer = Bytes::from(buffer);
    ranges
        .into_iter()
        .map(|range| Ok(buffer.slice(range?)))
        .collect()
}

/// Fills `content`, which has the listed size. Opening the file relative to the open folder spares
/// the kernel a walk of the whole path.
fn read_whole(folder: &File, key: &str, etag: Option<&str>, content: &mut [u8]) -> Result<()> {
    let opened = rustix::fs::openat(folder, key, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let file = File::from(opened.map_err(|errno| open_error(errno.into()))?);
    let outcome = file.read_exact_at(content, 0);
    check_unchanged(&file, content.len() as u64, etag)?;
    Ok(outcome?)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Makes the names in a folder survive a power cut.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Makes a folder and its parents so that they survive a power cut.
pub(crate) fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    match fs::create_dir(folder) {
        Ok(()) => {}
        // Another writer has just made it.
        Err(error) if error.kind() == IoKind::AlreadyExists && folder.is_dir() => {}
        Err(error) => return Err(error),
    }
    sync_folder(parent(folder))
}

/// Writes the content, durably, to a hidden file beside `path`.
fn write_draft(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    make_folder(parent(path))?;
    // `File::create_new` gives the usual permissions, while `tempfile`'s allow only the owner.
    let mut draft = tempfile::Builder::new()
        .prefix(".draft-")
        .make_in(parent(path), |draft| File::create_new(draft))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// Writes a file whole or not at all, in place of any that has its name.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    write_draft(path, content)?.persist(path)?;
    sync_folder(parent(path))
}

/// Writes a file whole or not at all. Returns false if its name is taken.
pub(crate) fn create(path: &Path, content: &[u8]) -> io::Result<bool> {
    match write_draft(path, content)?.persist_noclobber(path) {
        Ok(_) => sync_folder(parent(path)).map(|()| true),
        Err(failure) if failure.error.kind() == IoKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(parent(to))?;
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

/// Deletes files in the order given, and makes their absence durable.
pub(crate) fn delete(root: &Path, keys: &[String]) -> io::Result<()> {
    let mut folders = BTreeSet::new();
    for key in keys {
        let path = root.join(key);
        if optional(fs::remove_file(&path))?.is_some() {
            folders.insert(parent(&path).to_owned());
        }
    }
    for folder in folders {
        optional(sync_folder(&folder))?;
    }
    Ok(())
}

/// The first folder on the way from `root` to `key` that is a symbolic link.
pub(crate) fn link_above<'k>(root: &Path, key: &'k str) -> Option<&'k str> {
    key.match_indices('/')
        .map(|(end, _)| &key[..end])
        .find(|folder| root.join(folder).is_symlink())
}

#[cfg(test)]
mod tests {
    use super::modified_in_etag;

    #[test]
    fn a_stores_etag_is_not_taken_for_a_time() {
        assert_eq!(modified_in_etag("18f0-18f1"), Some(0x18f0));
        for theirs in [
            "1a2b3c-5f1e2d3c4b5a6-400",
            "9b2cf535f27731c974343645a3985328-12",
            "\"abc-1\"",
            "0x8D4BCC2E4835CD0",
        ] {
            assert_eq!(modified_in_etag(theirs), None);
        }
    }
}
