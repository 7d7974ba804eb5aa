//! Where a table, a cache or a warehouse is, and how two such places relate.

mod parse;

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::cost::ReadCost;

/// A folder on a disk or in a bucket. It holds no credential, so it may be stored and printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// An absolute path.
    Disk(PathBuf),
    /// A bucket and a prefix in it, which is empty or ends with `/`.
    Bucket(BucketName, String),
}

/// The part of a URL that picks a store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BucketName {
    pub(crate) scheme: String,
    /// The user name in `abfss://container@account.dfs.core.windows.net`.
    pub(crate) container: Option<String>,
    /// The host in MaxCompute's `oss://endpoint/bucket` form.
    pub(crate) endpoint: Option<String>,
    /// A bucket's name, or a host with its port. It is empty in `memory:///path`.
    pub(crate) name: String,
}

/// The stores that have a client in the `clouds` feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cloud {
    S3,
    Oss,
    Gcs,
    Azure,
}

/// Hadoop has three schemes for S3, which all name the same buckets.
fn canonical_scheme(scheme: &str) -> &str {
    match scheme {
        "s3a" | "s3n" => "s3",
        other => other,
    }
}

impl Cloud {
    fn of_scheme(scheme: &str) -> Option<Self> {
        match canonical_scheme(scheme) {
            "s3" => Some(Self::S3),
            "oss" => Some(Self::Oss),
            "gs" => Some(Self::Gcs),
            "az" => Some(Self::Azure),
            _ => None,
        }
    }
}

impl BucketName {
    /// `None` if only a registered store can serve this name.
    pub(crate) fn cloud(&self) -> Option<Cloud> {
        Cloud::of_scheme(&self.scheme).filter(|_| self.container.is_none())
    }

    /// The same bucket, under the one spelling of its scheme.
    pub(crate) fn canonical(&self) -> Self {
        Self {
            scheme: canonical_scheme(&self.scheme).to_owned(),
            ..self.clone()
        }
    }

    /// The URLs under which an application may have registered this bucket's store, best first.
    pub(crate) fn registry_urls(&self) -> Vec<String> {
        let Self { scheme, name, .. } = self;
        if let Some(endpoint) = &self.endpoint {
            return vec![
                format!("{scheme}://{name}/"),
                format!("{scheme}://{name}.{endpoint}/"),
            ];
        }
        let mut urls = vec![format!("{self}/")];
        if canonical_scheme(scheme) != scheme {
            urls.push(format!("{}/", self.canonical()));
        }
        urls
    }

    /// One OSS bucket has several endpoints, so those are not compared.
    fn is_same_bucket(&self, other: &Self) -> bool {
        canonical_scheme(&self.scheme) == canonical_scheme(&other.scheme)
            && self.container == other.container
            && self.name == other.name
    }
}

impl fmt::Display for BucketName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.scheme)?;
        if let Some(container) = &self.container {
            write!(f, "{container}@")?;
        }
        if let Some(endpoint) = &self.endpoint {
            write!(f, "{endpoint}/")?;
        }
        f.write_str(&self.name)
    }
}

impl Location {
    /// What reads from here cost. It needs no store and no credentials.
    pub fn cost(&self) -> ReadCost {
        match self {
            Self::Disk(_) => ReadCost::LOCAL,
            Self::Bucket(..) => ReadCost::REMOTE,
        }
    }

    /// The folder at a relative path below this one. An empty path gives this folder.
    pub fn child(&self, name: &str) -> Self {
        let name = name.trim_end_matches('/');
        if name.is_empty() {
            return self.clone();
        }
        match self {
            Self::Disk(path) => Self::Disk(path.join(name)),
            Self::Bucket(bucket, prefix) => {
                Self::Bucket(bucket.clone(), format!("{prefix}{name}/"))
            }
        }
    }

    /// The full name of a file in this folder.
    pub fn file(&self, key: &str) -> String {
        match self {
            Self::Disk(_) => format!("{}/{key}", self.to_string().trim_end_matches('/')),
            Self::Bucket(..) => format!("{self}{key}"),
        }
    }

    /// The path from here to `other`, if that is this folder or lies inside it.
    /// The path is empty or ends with `/`.
    pub fn path_to(&self, other: &Self) -> Option<String> {
        match (self, other) {
            (Self::Disk(outer), Self::Disk(inner)) => {
                let inner = real_path(inner);
                let below = inner.strip_prefix(real_path(outer)).ok()?;
                let parts = below.iter().map(|part| format!("{}/", part.display()));
                Some(parts.collect())
            }
            (Self::Bucket(ours, outer), Self::Bucket(theirs, inner))
                if ours.is_same_bucket(theirs) =>
            {
                inner.strip_prefix(outer).map(String::from)
            }
            _ => None,
        }
    }

    /// `None` unless one of the folders is the other or lies inside it.
    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        match self.path_to(other) {
            Some(path) => Some(Overlap::Contains(path)),
            None => other.path_to(self).map(Overlap::LiesIn),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::Bucket(bucket, prefix) => write!(f, "{bucket}/{prefix}"),
        }
    }
}

/// How a folder relates to another, with the path from the outer one to the inner.
#[derive(Debug)]
pub enum Overlap {
    Contains(String),
    LiesIn(String),
}

impl Overlap {
    pub fn is_same_folder(&self) -> bool {
        matches!(self, Self::Contains(path) if path.is_empty())
    }

    /// The key in this folder of a file in the other. `None` if the file is outside this one.
    pub fn key_here(&self, key_there: &str) -> Option<String> {
        match self {
            Self::Contains(path) => Some(format!("{path}{key_there}")),
            Self::LiesIn(path) => key_there.strip_prefix(path).map(String::from),
        }
    }
}

/// The path with links and `..` resolved, as far as it exists.
fn real_path(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        if let Ok(canonical) = resolved.canonicalize() {
            resolved = canonical;
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path_between(outer: &str, inner: &str) -> Option<String> {
        let outer = Location::parse(outer).unwrap();
        outer.path_to(&Location::parse(inner).unwrap())
    }

    #[test]
    fn a_sibling_prefix_is_not_inside() {
        assert_eq!(path_between("s3://b/t", "s3://b/t/p=1").unwrap(), "p=1/");
        assert_eq!(path_between("s3://b/t", "s3://b/t_old"), None);
        assert_eq!(path_between("/no/t", "/no/t_old"), None);
    }

    #[test]
    fn a_schemes_aliases_name_one_bucket_and_containers_differ() {
        assert_eq!(path_between("s3://b/t", "s3a://b/t/u").unwrap(), "u/");
        assert_eq!(path_between("abfss://a@x/t", "abfss://b@x/t"), None);
    }

    #[test]
    fn a_file_at_the_root_of_a_store_without_a_host_keeps_its_slashes() {
        let root = Location::parse("memory:///").unwrap();
        assert_eq!(root.file("a"), "memory:///a");
    }
}
