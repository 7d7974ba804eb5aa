//! Reads and durable writes on a local disk. Every function blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind as IoKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;
use mct_common::error::{Error, Result, bail, error};
use rustix::fs::{Mode, OFlags};

use super::file_list::FileList;

/// A file's ETag: its modification time, then its change time.
///
/// It leaves the inode out, which a remount can change. A refresh compares all of it, and so sees a
/// replacement that kept the old time. A read compares the first part only, so `chmod` fails no query.
pub(super) fn write_etag(metadata: &fs::Metadata, etag: &mut String) {
    use std::fmt::Write;
    etag.clear();
    _ = write!(
        etag,
        "{:x}-{:x}",
        modified_nanos(metadata),
        nanos(metadata.ctime(), metadata.ctime_nsec())
    );
}

/// The part of an ETag that `chmod`, `chown` and a new hard link leave alone. A store's has no such other part.
pub fn content_tag(etag: &str) -> &str {
    // Ours is just two times. S3's dash follows a digest, which is longer, and `LocalFileSystem`'s has three parts.
    let is_time = |part: &str| u64::from_str_radix(part, 16).is_ok() && part.len() <= 16;
    etag.split_once('-')
        .filter(|(modified, changed)| is_time(modified) && is_time(changed))
        .map_or(etag, |(modified, _)| modified)
}

/// Makes a folder, and marks it as in use until the handle is dropped or its process ends. `None` if it can't be.
pub(super) fn lock(folder: &Path) -> Option<File> {
    fs::create_dir_all(folder).ok()?;
    File::open(folder)
        .ok()
        .filter(|handle| handle.lock().is_ok())
}

/// `None` where the file system has no locks, or the folder is gone.
pub(super) fn is_locked(folder: &Path) -> Option<bool> {
    match File::open(folder).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(fs::TryLockError::WouldBlock) => Some(true),
        Err(fs::TryLockError::Error(_)) => None,
    }
}

pub(super) fn modified_nanos(metadata: &fs::Metadata) -> i64 {
    nanos(metadata.mtime(), metadata.mtime_nsec())
}

fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos)
}

pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), IoKind::NotFound | IoKind::NotADirectory)
}

/// Turns "no such file" into `None`.
pub(super) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_missing(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn gone(error: io::Error) -> Error {
    if is_missing(&error) {
        error!(Stale, "the file is gone")
    } else {
        error.into()
    }
}

/// Checks after reading, so that a write during the read is caught too.
fn unless_changed<T>(read: io::Result<T>, file: &File, size: u64, etag: Option<&str>) -> Result<T> {
    let now = file.metadata()?;
    let listed = etag.and_then(|etag| u64::from_str_radix(content_tag(etag), 16).ok());
    if now.len() != size || listed.is_some_and(|listed| listed as i64 != modified_nanos(&now)) {
        bail!(Stale, "the file has changed");
    }
    Ok(read?)
}

pub(super) fn read_ranges(
    path: &Path,
    size: u64,
    etag: Option<&str>,
    ranges: &[Range<u64>],
) -> Result<Vec<Bytes>> {
    let file = File::open(path).map_err(gone)?;
    let read = |range: &Range<u64>| {
        let length = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(length);
        // Unlike `read_exact`, this doesn't fill the buffer with zeros first.
        let read = (&file)
            .seek(SeekFrom::Start(range.start))
            .and_then(|_| (&file).take(length as u64).read_to_end(&mut bytes));
        let whole = read.and_then(|count| {
            if count == length {
                Ok(bytes.into())
            } else {
                Err(IoKind::UnexpectedEof.into())
            }
        });
        unless_changed(whole, &file, size, etag)
    };
    ranges.iter().map(read).collect()
}

/// Reads whole files into one allocation, opening each relative to the folder to spare the path walk.
pub(super) fn read_files(folder: &Path, files: &FileList) -> Vec<Result<Bytes>> {
    let folder = match File::open(folder) {
        Ok(folder) => folder,
        Err(error) => return vec![Err(gone(error)); files.len()],
    };
    let mut buffer = vec![0; files.bytes() as usize];
    let mut end = 0;
    let mut read = |(row, &size): (usize, &i64)| {
        let range = end..end + size as usize;
        end = range.end;
        let opened = rustix::fs::openat(
            &folder,
            files.key(row),
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let file = File::from(opened.map_err(|errno| gone(errno.into()))?);
        unless_changed(
            file.read_exact_at(&mut buffer[range.clone()], 0),
            &file,
            size as u64,
            files.etag(row),
        )?;
        Ok(range)
    };
    let ranges: Vec<Result<_>> = files.sizes().iter().enumerate().map(&mut read).collect();
    let buffer = Bytes::from(buffer);
    ranges
        .into_iter()
        .map(|range| Ok(buffer.slice(range?)))
        .collect()
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Makes a folder and its parents so that they survive a power cut.
pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != IoKind::AlreadyExists || !folder.is_dir() => Err(error),
        _ => sync_folder(parent(folder)),
    }
}

/// Writes a file whole or not at all. Returns false if it exists and may not be replaced.
pub(super) fn write(path: &Path, content: &[u8], replace: bool) -> io::Result<bool> {
    make_folder(parent(path))?;
    let mut draft = tempfile::Builder::new()
        .prefix(".draft-")
        .make_in(parent(path), |draft| File::create_new(draft))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    match if replace {
        draft.persist(path)
    } else {
        draft.persist_noclobber(path)
    } {
        Ok(_) => sync_folder(parent(path)).map(|()| true),
        Err(failure) if failure.error.kind() == IoKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    }
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(parent(to))?;
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

/// Deletes files in the order given, and makes their absence durable.
pub(super) fn delete(root: &Path, keys: &[String]) -> io::Result<()> {
    let mut folders = std::collections::BTreeSet::new();
    for key in keys {
        let path = root.join(key);
        if optional(fs::remove_file(&path))?.is_some() {
            folders.insert(parent(&path).to_owned());
        }
    }
    folders
        .iter()
        .try_for_each(|folder| optional(sync_folder(folder)).map(drop))
}

/// The first folder on the way from `root` to `key` that is a symbolic link.
pub(super) fn link_above<'k>(root: &Path, key: &'k str) -> Option<&'k str> {
    key.match_indices('/')
        .map(|(end, _)| &key[..end])
        .find(|folder| root.join(folder).is_symlink())
}

#[cfg(test)]
mod tests {
    use super::content_tag;

    #[test]
    fn only_our_own_etags_are_cut() {
        assert_eq!(
            content_tag("18f0c2a4b5d6e7f8-18f0c2a4b5d6e900"),
            "18f0c2a4b5d6e7f8"
        );
        for theirs in [
            "1a2b3c-5f1e2d3c4b5a6-400",
            "9b2cf535f27731c974343645a3985328-12",
            "\"abc-1\"",
            "0x8D4BCC2E4835CD0",
        ] {
            assert_eq!(content_tag(theirs), theirs);
        }
    }
}
