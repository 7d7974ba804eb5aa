//! What a folder's ETags say about its files' content.

/// The kind of ETag that a folder's listings give.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum EtagKind {
    /// A store's own, of which nothing is known but that it changes with the content.
    #[default]
    Opaque,
    /// Ours, for a file on a disk: its modification time, a dash, and its change time.
    FileTimes,
}

impl EtagKind {
    /// The part of an ETag that `chmod`, `chown` and a new hard link leave alone.
    pub fn content_tag(self, etag: &str) -> &str {
        match (self, etag.split_once('-')) {
            (Self::FileTimes, Some((modified, _changed))) => modified,
            _ => etag,
        }
    }
}
