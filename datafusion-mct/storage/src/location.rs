//! Where a table or a warehouse is.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use mct_common::error::{Result, bail, error, quoted};

/// A folder on a disk or in a bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// An absolute path.
    Disk(PathBuf),
    /// The prefix is empty or ends with `/`.
    Bucket(BucketName, String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BucketName {
    pub scheme: String,
    /// The host in MaxCompute's `oss://endpoint/bucket` form.
    pub endpoint: Option<String>,
    pub name: String,
}

impl Location {
    /// Keys in a bucket are taken as written; only `file://` URLs are percent-decoded.
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            bail!(Invalid, "the location is empty");
        }
        if text.starts_with("file:") {
            let path = url::Url::parse(&text.replace('#', "%23").replace('?', "%3F"))
                .ok()
                .and_then(|url| url.to_file_path().ok());
            return Self::on_disk(&path.ok_or_else(|| {
                error!(
                    Invalid,
                    "{} is not a local path. Write file:///path",
                    quoted(text)
                )
            })?);
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            return Self::on_disk(Path::new(text));
        };
        let (mut host, mut path) = rest.split_once('/').unwrap_or((rest, ""));
        // A secret key may itself hold a slash, so the `@` can come after the first one.
        if host.contains('@')
            || (path.contains('@')
                && host
                    .split_once(':')
                    .is_some_and(|(_, port)| port.parse::<u16>().is_err()))
        {
            bail!(
                Invalid,
                "a location can't hold credentials, because it is stored. Give them in the store's environment variables"
            );
        }
        if rest.contains('?') {
            bail!(
                Invalid,
                "a location can't hold a query string. Give credentials in the store's environment variables"
            );
        }
        let scheme = match scheme.to_lowercase().as_str() {
            "s3a" | "s3n" => "s3".to_owned(),
            other => other.to_owned(),
        };
        // OSS bucket names hold neither dots nor colons, so such a host is an endpoint.
        let mut endpoint = None;
        if scheme == "oss" && host.contains(['.', ':']) {
            match host
                .split_once('.')
                .filter(|(bucket, rest)| !bucket.starts_with("oss-") && rest.starts_with("oss-"))
            {
                Some((bucket, rest)) => (host, endpoint) = (bucket, Some(rest)),
                None => {
                    (endpoint, (host, path)) =
                        (Some(host), path.split_once('/').unwrap_or((path, "")))
                }
            }
        }
        let is_host = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        };
        if !is_host(host) || !endpoint.is_none_or(is_host) {
            bail!(Invalid, "{} names no valid bucket", quoted(text));
        }
        let path = path.trim_end_matches('/');
        if path.starts_with('/') || object_store::path::Path::parse(path).is_err() {
            bail!(
                Invalid,
                "{} has an empty, `.` or `..` segment or a control character",
                quoted(text)
            );
        }
        let prefix = if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        };
        Ok(Self::Bucket(
            BucketName {
                scheme,
                endpoint: endpoint.map(Into::into),
                name: host.into(),
            },
            prefix,
        ))
    }

    fn on_disk(path: &Path) -> Result<Self> {
        let path: PathBuf = std::path::absolute(path)?.components().collect();
        let climbs = path.components().any(|part| part == Component::ParentDir);
        let path = if climbs { real_path(&path) } else { path };
        if path.to_str().is_none() {
            bail!(Invalid, "the path {} is not valid UTF-8", path.display());
        }
        Ok(Self::Disk(path))
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Disk(_))
    }

    pub fn child(&self, name: &str) -> Self {
        let name = name.trim_end_matches('/');
        match self {
            _ if name.is_empty() => self.clone(),
            Self::Disk(path) => Self::Disk(path.join(name)),
            Self::Bucket(bucket, prefix) => {
                Self::Bucket(bucket.clone(), format!("{prefix}{name}/"))
            }
        }
    }

    /// The full name of a file in this folder.
    pub fn file(&self, key: &str) -> String {
        format!("{}/{key}", self.to_string().trim_end_matches('/'))
    }

    /// The path to `other` from here, empty or ending with `/`, if it is this folder or lies inside it.
    pub fn path_to(&self, other: &Self) -> Option<String> {
        match (self, other) {
            (Self::Disk(outer), Self::Disk(inner)) => {
                let inner = real_path(inner);
                let below = inner.strip_prefix(real_path(outer)).ok()?;
                Some(
                    below
                        .iter()
                        .map(|part| format!("{}/", part.display()))
                        .collect(),
                )
            }
            (Self::Bucket(a, outer), Self::Bucket(b, inner))
                if (&a.scheme, &a.name) == (&b.scheme, &b.name) =>
            {
                inner.strip_prefix(outer).map(Into::into)
            }
            _ => None,
        }
    }

    /// `None` unless one of the folders is the other or lies inside it.
    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        self.path_to(other)
            .map(Overlap::Contains)
            .or_else(|| other.path_to(self).map(Overlap::LiesIn))
    }
}

/// How a folder stands to another, with the path from the outer one to the inner.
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
    path.components()
        .fold(PathBuf::new(), |mut resolved, part| {
            if part == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(part);
            }
            resolved.canonicalize().unwrap_or(resolved)
        })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::Bucket(
                BucketName {
                    scheme,
                    endpoint: None,
                    name,
                },
                prefix,
            ) => {
                write!(f, "{scheme}://{name}/{prefix}")
            }
            Self::Bucket(
                BucketName {
                    scheme,
                    endpoint: Some(endpoint),
                    name,
                },
                prefix,
            ) => {
                write!(f, "{scheme}://{endpoint}/{name}/{prefix}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_normalise() {
        for (written, stored) in [
            ("s3a://b/x y/%20", "s3://b/x y/%20/"),
            (
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
            ),
            (
                "oss://b.oss-cn-hangzhou.aliyuncs.com/d",
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
            ),
            ("oss://b/d", "oss://b/d/"),
            ("file:///no/such%20place/", "/no/such place"),
            ("file:/no/such/../place", "/no/place"),
        ] {
            let location = Location::parse(written).unwrap();
            assert_eq!(location.to_string(), stored);
            assert_eq!(Location::parse(stored).unwrap(), location);
        }
    }

    #[test]
    fn secrets_are_refused_and_not_repeated() {
        for written in [
            "oss://id:hunter2@host/b",
            "s3://id:hunter2/x@b/d",
            "az://c/d?sig=hunter2",
        ] {
            let message = Location::parse(written).unwrap_err().to_string();
            assert!(
                message.contains("credentials") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_sibling_prefix_is_not_inside() {
        let at = |text| Location::parse(text).unwrap();
        assert_eq!(
            at("s3://b/t").path_to(&at("s3://b/t/p=1")).as_deref(),
            Some("p=1/")
        );
        assert_eq!(at("s3://b/t").path_to(&at("s3://b/t_old")), None);
        assert_eq!(at("/no/t").path_to(&at("/no/t_old")), None);
    }
}
