//! Builds cloud clients from each store's usual variables.
//!
//! A client without credentials would call the instance metadata address, so none is built
//! that way unless `MCT_USE_INSTANCE_ROLE` asks for it.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mct_common::error::{Error, ErrorKind, Result, bail};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};

use super::bucket::Bucket;
use super::http::Connector;
use super::listing::KeyOrder;
use super::location::BucketName;
use super::oss::OssSigner;
use super::stores::Variables;

const INSTANCE_ROLE: &str = "MCT_USE_INSTANCE_ROLE";

pub(super) fn connect(bucket: &BucketName, variables: &Variables) -> Result<Bucket> {
    match bucket.scheme.as_str() {
        "s3" => s3(bucket, variables),
        "oss" => oss(bucket, variables),
        "gs" => gcs(bucket, variables),
        "az" => azure(bucket, variables),
        other => bail!(
            Invalid,
            "{other}:// locations are not supported. Use a local path, s3://, oss://, gs:// or az://, \
             or register a store for it on the SessionContext"
        ),
    }
}

fn s3(bucket: &BucketName, variables: &Variables) -> Result<Bucket> {
    use AmazonS3ConfigKey as Key;
    let builder = settings(variables, "AWS_")
        .fold(AmazonS3Builder::new(), |builder, (key, value)| {
            builder.with_config(key, value)
        });
    let has = |key| builder.get_config_value(&key).is_some();
    let given = has(Key::AccessKeyId)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || is_true(builder.get_config_value(&Key::SkipSignature).as_deref());
    require(
        given,
        variables,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket",
    )?;
    let endpoint = builder
        .get_config_value(&Key::S3Endpoint)
        .or(builder.get_config_value(&Key::Endpoint));
    check_endpoint(
        endpoint.as_deref(),
        is_true(
            builder
                .get_config_value(&Key::Client(ClientConfigKey::AllowHttp))
                .as_deref(),
        ),
        "AWS",
    )?;
    check_header_text(
        variables,
        &[
            "AWS_ACCESS_KEY_ID",
            "AWS_SESSION_TOKEN",
            "AWS_REGION",
            "AWS_DEFAULT_REGION",
        ],
    )?;
    finish(
        builder
            .with_bucket_name(&bucket.name)
            .with_retry(retries())
            .with_http_connector(Connector::default())
            .build(),
    )
}

/// OSS speaks S3's protocol, with virtual-hosted addresses and its own create-only header.
fn oss(bucket: &BucketName, variables: &Variables) -> Result<Bucket> {
    let (Some(key_id), Some(secret)) = (
        variables.get("OSS_ACCESS_KEY_ID"),
        variables.get("OSS_ACCESS_KEY_SECRET"),
    ) else {
        bail!(
            Storage,
            "no credentials. Set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"
        );
    };
    check_header_text(
        variables,
        &["OSS_ACCESS_KEY_ID", "OSS_SESSION_TOKEN", "OSS_REGION"],
    )?;
    let Some(endpoint) = bucket.endpoint.as_deref().or(variables.get("OSS_ENDPOINT")) else {
        bail!(
            Invalid,
            "no endpoint. Write oss://endpoint/bucket/dir, or set OSS_ENDPOINT"
        );
    };
    let plain_text = is_true(variables.get("OSS_ALLOW_HTTP"))
        || endpoint
            .trim_start_matches("http://")
            .starts_with("127.0.0.1:");
    let (scheme, host) = endpoint
        .split_once("://")
        .unwrap_or((if plain_text { "http" } else { "https" }, endpoint));
    let host = host.trim_end_matches('/');
    let url = format!("{scheme}://{host}");
    check_endpoint(Some(&url), plain_text, "OSS")?;
    let virtual_hosted = url::Url::parse(&url)
        .is_ok_and(|url| url.domain().is_some_and(|domain| domain != "localhost"));
    let in_host = host
        .strip_prefix("oss-")
        .and_then(|rest| rest.split('.').next())
        .map(|r| r.trim_end_matches("-internal"));
    let region = variables
        .get("OSS_REGION")
        .or(in_host)
        .unwrap_or("cn-hangzhou");
    let token = variables.get("OSS_SESSION_TOKEN").map(String::from);
    let credential = || AwsCredential {
        key_id: key_id.into(),
        secret_key: secret.into(),
        token: token.clone(),
    };
    let builder = AmazonS3Builder::new()
        .with_bucket_name(&bucket.name)
        .with_endpoint(if virtual_hosted {
            format!("{scheme}://{}.{host}", bucket.name)
        } else {
            url
        })
        .with_virtual_hosted_style_request(virtual_hosted)
        .with_allow_http(plain_text)
        .with_region(region)
        .with_credentials(Arc::new(object_store::StaticCredentialProvider::new(
            credential(),
        )))
        .with_retry(retries())
        .with_http_connector(Connector {
            oss: Some(Arc::new(OssSigner {
                credential: credential(),
                region: region.into(),
            })),
        });
    finish(builder.build())
}

fn gcs(bucket: &BucketName, variables: &Variables) -> Result<Bucket> {
    use GoogleConfigKey as Key;
    let builder = settings(variables, "GOOGLE_")
        .fold(GoogleCloudStorageBuilder::new(), |builder, (key, value)| {
            builder.with_config(key, value)
        });
    let gcloud_login = variables
        .get("HOME")
        .map(|home| format!("{home}/.config/gcloud/application_default_credentials.json"));
    let builder = match gcloud_login.filter(|path| std::path::Path::new(path).is_file()) {
        Some(path)
            if builder
                .get_config_value(&Key::ApplicationCredentials)
                .is_none() =>
        {
            builder.with_application_credentials(path)
        }
        _ => builder,
    };
    let named = [
        Key::ServiceAccount,
        Key::ServiceAccountKey,
        Key::ApplicationCredentials,
    ];
    let unsigned = is_true(builder.get_config_value(&Key::SkipSignature).as_deref());
    let given = unsigned
        || named
            .iter()
            .any(|key| builder.get_config_value(key).is_some());
    require(
        given,
        variables,
        "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY",
    )?;
    finish(
        builder
            .with_bucket_name(&bucket.name)
            .with_retry(retries())
            .with_http_connector(Connector::default())
            .build(),
    )
}

fn azure(bucket: &BucketName, variables: &Variables) -> Result<Bucket> {
    use AzureConfigKey as Key;
    let builder = settings(variables, "AZURE_")
        .fold(MicrosoftAzureBuilder::new(), |builder, (key, value)| {
            builder.with_config(key, value)
        });
    let has = |key| builder.get_config_value(&key).is_some();
    let given = [Key::AccessKey, Key::SasKey, Key::Token]
        .into_iter()
        .any(has)
        || (has(Key::ClientId)
            && has(Key::AuthorityId)
            && (has(Key::ClientSecret) || has(Key::FederatedTokenFile)))
        || [Key::UseAzureCli, Key::UseEmulator, Key::SkipSignature]
            .iter()
            .any(|key| is_true(builder.get_config_value(key).as_deref()));
    require(
        given,
        variables,
        "AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY",
    )?;
    check_header_text(variables, &["AZURE_STORAGE_TOKEN"])?;
    let client = finish(
        builder
            .with_container_name(&bucket.name)
            .with_retry(retries())
            .with_http_connector(Connector::default())
            .build(),
    )?;
    Ok(Bucket {
        order: OnceLock::new(),
        ..client
    })
}

fn settings<'a, Key: FromStr>(
    variables: &'a Variables,
    prefix: &'a str,
) -> impl Iterator<Item = (Key, &'a str)> {
    let named = variables
        .0
        .iter()
        .filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty());
    named.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.as_str())))
}

fn is_true(value: Option<&str>) -> bool {
    value.is_some_and(|value| {
        matches!(
            value.to_lowercase().as_str(),
            "1" | "true" | "on" | "yes" | "y"
        )
    })
}

fn require(given: bool, variables: &Variables, how: &str) -> Result<()> {
    if !given && !is_true(variables.get(INSTANCE_ROLE)) {
        bail!(
            Storage,
            "no credentials. Set {how}. To use this machine's or container's role, set {INSTANCE_ROLE}=true"
        );
    }
    Ok(())
}

fn check_endpoint(endpoint: Option<&str>, allow_http: bool, family: &str) -> Result<()> {
    let Some(endpoint) = endpoint else {
        return Ok(());
    };
    let url = url::Url::parse(endpoint)
        .ok()
        .filter(|_| endpoint.parse::<http::Uri>().is_ok());
    match url.as_ref().map(url::Url::scheme) {
        Some("https") => Ok(()),
        Some("http") if allow_http => Ok(()),
        Some("http") => {
            bail!(
                Invalid,
                "the endpoint is not encrypted. Set {family}_ALLOW_HTTP=true to use it all the same"
            )
        }
        _ => bail!(
            Invalid,
            "the endpoint must be a URL that starts with https:// or http://"
        ),
    }
}

/// The signer panics on text that can't go in a header, such as a pasted line break.
fn check_header_text(variables: &Variables, names: &[&str]) -> Result<()> {
    match names.iter().find(|name| {
        variables
            .get(name)
            .is_some_and(|value| !value.chars().all(|c| c.is_ascii_graphic()))
    }) {
        Some(name) => bail!(
            Invalid,
            "{name} holds a space, a line break or a character outside ASCII"
        ),
        None => Ok(()),
    }
}

/// Rides out throttling, yet reports an unreachable endpoint within seconds.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(25),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    };
    RetryConfig {
        backoff,
        max_retries: 10,
        retry_timeout: Duration::from_secs(90),
    }
}

fn finish<S: ObjectStore + PaginatedListStore>(built: object_store::Result<S>) -> Result<Bucket> {
    let store = Arc::new(built.map_err(|cause| Error::from(cause).with_kind(ErrorKind::Invalid))?);
    Ok(Bucket {
        store: Arc::clone(&store) as _,
        pages: Some(store),
        order: OnceLock::from(KeyOrder::Bytes),
    })
}
