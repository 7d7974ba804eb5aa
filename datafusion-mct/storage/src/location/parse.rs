//! Reads locations from text and from URLs, and refuses those that hold credentials.

use std::path::{Component, Path, PathBuf};

use mct_common::error::{Error, Result, bail, error, quoted};
use mct_common::secrets::is_secret;
use object_store::path::Path as StorePath;
use url::{Position, Url};

use super::{BucketName, Cloud, Location, real_path};

/// Under these schemes a URL's user name is a token or a key's id, and never a container.
const SCHEMES_WITHOUT_CONTAINERS: [&str; 7] = ["http", "https", "s3", "s3a", "s3n", "oss", "gs"];

impl Location {
    /// Reads a local path or a URL, as a `LOCATION` clause gives it.
    ///
    /// Keys in a bucket are taken as written. Only `file://` URLs are percent-decoded.
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            bail!(Invalid, "the location is empty");
        }
        if text.starts_with("file:") {
            // In a local path these two are ordinary characters.
            let escaped = text.replace('#', "%23").replace('?', "%3F");
            let url = Url::parse(&escaped).map_err(|_| not_a_local_path(text))?;
            let path = url.to_file_path().map_err(|()| not_a_local_path(text))?;
            return Self::on_disk(&path);
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            return Self::on_disk(Path::new(text));
        };
        let scheme = scheme.to_lowercase();
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let authority = Authority::parse(&scheme, authority, path)?;
        if rest.contains('?') {
            return Err(holds_query());
        }
        Self::in_bucket(&scheme, authority, path, text)
    }

    /// The folder that a URL names. Its path is percent-decoded, as `ListingTableUrl` does it.
    pub fn from_url(url: &Url) -> Result<Self> {
        if url.query().is_some() {
            return Err(holds_query());
        }
        if url.scheme() == "file" {
            let path = url.to_file_path();
            return Self::on_disk(&path.map_err(|()| not_a_local_path(url.as_str()))?);
        }
        let authority = &url[Position::BeforeUsername..Position::AfterPort];
        let authority = Authority::parse(url.scheme(), authority, url.path())?;
        let path = StorePath::from_url_path(url.path()).map_err(|_| bad_segment(url.as_str()))?;
        Self::in_bucket(url.scheme(), authority, path.as_ref(), url.as_str())
    }

    fn on_disk(path: &Path) -> Result<Self> {
        let mut path: PathBuf = std::path::absolute(path)?.components().collect();
        if path.components().any(|part| part == Component::ParentDir) {
            path = real_path(&path);
        }
        if path.to_str().is_none() {
            bail!(Invalid, "the path {} is not valid UTF-8", path.display());
        }
        Ok(Self::Disk(path))
    }

    /// `written` is the whole location, for messages.
    fn in_bucket(
        scheme: &str,
        authority: Authority<'_>,
        path: &str,
        written: &str,
    ) -> Result<Self> {
        let cloud = Cloud::of_scheme(scheme);
        let address = match cloud {
            Some(Cloud::Oss) => Address::on_oss(authority.host, path),
            _ => Address {
                endpoint: None,
                bucket: authority.host,
                path,
            },
        };
        let needs_name = cloud.is_some() || authority.container.is_some();
        let has_valid_name = is_host(address.bucket) || (address.bucket.is_empty() && !needs_name);
        if !has_valid_name || !address.endpoint.is_none_or(is_host) {
            bail!(Invalid, "{} names no valid bucket", quoted(written));
        }

        let path = address.path.trim_end_matches('/');
        if path.starts_with('/') || StorePath::parse(path).is_err() {
            return Err(bad_segment(written));
        }
        let prefix = if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        };
        let name = BucketName {
            scheme: scheme.to_owned(),
            container: authority.container.map(String::from),
            endpoint: address.endpoint.map(String::from),
            name: address.bucket.to_owned(),
        };
        Ok(Self::Bucket(name, prefix))
    }
}

/// What stands between `://` and the path, once it is known to hold no credential.
struct Authority<'a> {
    container: Option<&'a str>,
    host: &'a str,
}

impl<'a> Authority<'a> {
    fn parse(scheme: &str, text: &'a str, path: &str) -> Result<Self> {
        let (container, host) = match text.rsplit_once('@') {
            Some((user, host)) => (Some(user), host),
            None => (None, text),
        };
        // A secret key may itself hold a slash, so its `@` can come in what looks like the path.
        let has_split_password = path.contains('@') && has_invalid_port(host);
        if has_split_password || container.is_some_and(|user| !is_container(scheme, user)) {
            bail!(
                Invalid,
                "a location can't hold credentials, because it is stored. \
                 Give them in the store's environment variables"
            );
        }
        Ok(Self { container, host })
    }
}

/// A bucket's name and a path in it.
struct Address<'a> {
    endpoint: Option<&'a str>,
    bucket: &'a str,
    path: &'a str,
}

impl<'a> Address<'a> {
    /// OSS has three forms: `bucket/path`, `bucket.endpoint/path` and `endpoint/bucket/path`.
    fn on_oss(host: &'a str, path: &'a str) -> Self {
        // A bucket's name holds neither dots nor colons.
        if !host.contains(['.', ':']) {
            return Self {
                endpoint: None,
                bucket: host,
                path,
            };
        }
        if let Some((bucket, endpoint)) = host.split_once('.')
            && !bucket.starts_with("oss-")
            && endpoint.starts_with("oss-")
        {
            return Self {
                endpoint: Some(endpoint),
                bucket,
                path,
            };
        }
        let (bucket, path) = path.split_once('/').unwrap_or((path, ""));
        Self {
            endpoint: Some(host),
            bucket,
            path,
        }
    }
}

fn is_name(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn is_host(text: &str) -> bool {
    let is_ipv6 = text.starts_with('[');
    is_name(text, if is_ipv6 { ".:[]" } else { "-_.:" })
}

/// A colon would start a password. Azure's own containers, such as `$web`, have a dollar sign.
fn is_container(scheme: &str, user: &str) -> bool {
    !SCHEMES_WITHOUT_CONTAINERS.contains(&scheme)
        && is_name(user, "-_.$")
        && !is_secret("container", user)
}

fn has_invalid_port(host: &str) -> bool {
    let after_ipv6 = match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((_, rest)) => rest,
        None => host,
    };
    after_ipv6
        .split_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err())
}

fn holds_query() -> Error {
    error!(
        Invalid,
        "a location can't hold a query string. \
         Give credentials in the store's environment variables"
    )
}

fn not_a_local_path(written: &str) -> Error {
    let written = quoted(written);
    error!(Invalid, "{written} is not a local path. Write file:///path")
}

fn bad_segment(written: &str) -> Error {
    let written = quoted(written);
    error!(
        Invalid,
        "{written} has an empty, `.` or `..` segment or a control character"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_normalise() {
        for (written, stored) in [
            ("S3A://b/x y/%20", "s3a://b/x y/%20/"),
            (
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
            ),
            (
                "oss://b.oss-cn-hangzhou.aliyuncs.com/d",
                "oss://oss-cn-hangzhou.aliyuncs.com/b/d/",
            ),
            ("oss://b/d", "oss://b/d/"),
            ("memory://", "memory:///"),
            ("memory:///d", "memory:///d/"),
            ("hdfs://[::1]:8020/a@b", "hdfs://[::1]:8020/a@b/"),
            (
                "abfss://logs@acme.example/d",
                "abfss://logs@acme.example/d/",
            ),
            ("file:///no/such%20place/", "/no/such place"),
            ("file:/no/such/../place", "/no/place"),
        ] {
            let location = Location::parse(written).unwrap();
            assert_eq!(location.to_string(), stored);
            assert_eq!(Location::parse(stored).unwrap(), location);
        }
    }

    #[test]
    fn a_urls_path_is_decoded() {
        for (url, stored) in [
            ("s3://b/x%20y/%2520/", "s3://b/x y/%20/"),
            ("memory:/%E6%9D%AD", "memory:///杭/"),
            ("memory:///", "memory:///"),
            ("https://Host.example:443/d#part", "https://host.example/d/"),
            ("abfss://logs@acme.example", "abfss://logs@acme.example/"),
            ("file:///no/such%20place/", "/no/such place"),
        ] {
            let location = Location::from_url(&url.parse().unwrap()).unwrap();
            assert_eq!(location.to_string(), stored);
        }
    }

    #[test]
    fn a_cloud_location_needs_a_bucket() {
        for written in ["s3:///d", "oss://host.example/", "abfss://logs@/d"] {
            let message = Location::parse(written).unwrap_err().to_string();
            assert!(message.contains("no valid bucket"), "{message}");
        }
    }

    #[test]
    fn secrets_are_refused_and_not_repeated() {
        for written in [
            "oss://id:hunter2@host/b",
            "s3://id:hunter2/x@b/d",
            "az://c/d?sig=hunter2",
            "abfss://logs:hunter2@acme.example/d",
            "abfss://logs%3Ahunter2@acme.example/d",
            "abfss://logs@acme.example/d?sig=hunter2",
            "https://hunter2@host.example/d",
        ] {
            let mut errors = vec![Location::parse(written).unwrap_err()];
            if let Ok(url) = Url::parse(written) {
                errors.push(Location::from_url(&url).unwrap_err());
            }
            for error in errors {
                let message = error.to_string();
                assert!(message.contains("credentials"), "{message}");
                assert!(!message.contains("hunter2"), "{message}");
            }
        }
    }
}
