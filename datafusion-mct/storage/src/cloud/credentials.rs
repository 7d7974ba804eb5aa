//! Configures each cloud's client from its usual variables.
//!
//! A client without credentials would call the instance metadata address, so none is configured
//! that way unless `MCT_USE_INSTANCE_ROLE` asks for it.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use mct_common::error::{Result, bail};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig, StaticCredentialProvider};
use url::Url;

use super::http::Connector;
use super::oss::OssSigner;
use crate::location::BucketName;
use crate::stores::Variables;

const INSTANCE_ROLE: &str = "MCT_USE_INSTANCE_ROLE";
const DEFAULT_OSS_REGION: &str = "cn-hangzhou";
/// Where `gcloud auth application-default login` leaves its credentials, below the home folder.
const GCLOUD_LOGIN: &str = ".config/gcloud/application_default_credentials.json";

/// Outlasts throttling, yet reports an unreachable endpoint within seconds.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(25),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    },
    max_retries: 10,
    retry_timeout: Duration::from_secs(90),
};

pub(super) fn s3(bucket: &BucketName, variables: &Variables) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey as Key;
    let mut builder = AmazonS3Builder::new();
    for (key, value) in settings(variables, "AWS_") {
        builder = builder.with_config(key, value);
    }
    let value = |key| builder.get_config_value(&key);
    let has_key = value(Key::AccessKeyId).is_some();
    let has_web_identity =
        value(Key::WebIdentityTokenFile).is_some() && value(Key::RoleArn).is_some();
    let is_unsigned = is_true(value(Key::SkipSignature));
    if !(has_key || has_web_identity || is_unsigned) {
        require_instance_role(
            variables,
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
             or AWS_SKIP_SIGNATURE=true for a public bucket",
        )?;
    }
    if let Some(endpoint) = value(Key::S3Endpoint).or(value(Key::Endpoint)) {
        let allows_http = is_true(value(Key::Client(ClientConfigKey::AllowHttp)));
        check_endpoint(&endpoint, allows_http, "AWS_ALLOW_HTTP")?;
    }
    let in_headers = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SESSION_TOKEN",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
    ];
    check_header_text(variables, &in_headers)?;
    Ok(builder
        .with_bucket_name(&bucket.name)
        .with_retry(RETRIES)
        .with_http_connector(Connector::default()))
}

/// OSS speaks S3's protocol, with virtual-hosted addresses and its own create-only header.
pub(super) fn oss(bucket: &BucketName, variables: &Variables) -> Result<AmazonS3Builder> {
    let credential = oss_credential(variables)?;
    let endpoint = OssEndpoint::new(bucket, variables)?;
    let region = variables
        .get("OSS_REGION")
        .or(endpoint.region())
        .unwrap_or(DEFAULT_OSS_REGION);
    // A credential can't be cloned, so the signer's is read again.
    let signer = OssSigner::new(oss_credential(variables)?, region);
    Ok(AmazonS3Builder::new()
        .with_bucket_name(&bucket.name)
        .with_endpoint(endpoint.url_for(&bucket.name))
        .with_virtual_hosted_style_request(endpoint.is_virtual_hosted)
        .with_allow_http(endpoint.allows_http)
        .with_region(region)
        .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        .with_retry(RETRIES)
        .with_http_connector(Connector::for_oss(signer)))
}

fn oss_credential(variables: &Variables) -> Result<AwsCredential> {
    let key_id = variables.get("OSS_ACCESS_KEY_ID");
    let secret = variables.get("OSS_ACCESS_KEY_SECRET");
    let (Some(key_id), Some(secret)) = (key_id, secret) else {
        bail!(
            Storage,
            "no credentials. Set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"
        );
    };
    let in_headers = ["OSS_ACCESS_KEY_ID", "OSS_SESSION_TOKEN", "OSS_REGION"];
    check_header_text(variables, &in_headers)?;
    Ok(AwsCredential {
        key_id: key_id.into(),
        secret_key: secret.into(),
        token: variables.get("OSS_SESSION_TOKEN").map(String::from),
    })
}

/// Where an OSS bucket's requests go.
struct OssEndpoint<'a> {
    scheme: &'a str,
    host: &'a str,
    allows_http: bool,
    /// Whether the bucket's name goes before the host's, which an IP address doesn't allow.
    is_virtual_hosted: bool,
}

impl<'a> OssEndpoint<'a> {
    fn new(bucket: &'a BucketName, variables: &'a Variables) -> Result<Self> {
        let Some(endpoint) = bucket.endpoint.as_deref().or(variables.get("OSS_ENDPOINT")) else {
            bail!(
                Invalid,
                "no endpoint. Write oss://endpoint/bucket/dir, or set OSS_ENDPOINT"
            );
        };
        let is_loopback = endpoint
            .trim_start_matches("http://")
            .starts_with("127.0.0.1:");
        let allows_http = is_loopback || is_true(variables.get("OSS_ALLOW_HTTP"));
        let (scheme, host) = match endpoint.split_once("://") {
            Some(parts) => parts,
            None if allows_http => ("http", endpoint),
            None => ("https", endpoint),
        };
        let host = host.trim_end_matches('/');
        let url = format!("{scheme}://{host}");
        let url = check_endpoint(&url, allows_http, "OSS_ALLOW_HTTP")?;
        Ok(Self {
            scheme,
            host,
            allows_http,
            is_virtual_hosted: url.domain().is_some_and(|domain| domain != "localhost"),
        })
    }

    /// The region in a host such as `oss-cn-beijing-internal.aliyuncs.com`.
    fn region(&self) -> Option<&'a str> {
        let first_label = self.host.strip_prefix("oss-")?.split('.').next()?;
        Some(first_label.trim_end_matches("-internal"))
    }

    fn url_for(&self, bucket: &str) -> String {
        let Self { scheme, host, .. } = self;
        if self.is_virtual_hosted {
            format!("{scheme}://{bucket}.{host}")
        } else {
            format!("{scheme}://{host}")
        }
    }
}

pub(super) fn gcs(bucket: &BucketName, variables: &Variables) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey as Key;
    let mut builder = GoogleCloudStorageBuilder::new();
    // This comes first, so that a variable overrides it.
    if let Some(home) = variables.get("HOME") {
        let login = format!("{home}/{GCLOUD_LOGIN}");
        if Path::new(&login).is_file() {
            builder = builder.with_application_credentials(login);
        }
    }
    for (key, value) in settings(variables, "GOOGLE_") {
        builder = builder.with_config(key, value);
    }
    let value = |key| builder.get_config_value(&key);
    let has_credentials = value(Key::ServiceAccount).is_some()
        || value(Key::ServiceAccountKey).is_some()
        || value(Key::ApplicationCredentials).is_some();
    if !(has_credentials || is_true(value(Key::SkipSignature))) {
        require_instance_role(
            variables,
            "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY",
        )?;
    }
    Ok(builder
        .with_bucket_name(&bucket.name)
        .with_retry(RETRIES)
        .with_http_connector(Connector::default()))
}

pub(super) fn azure(bucket: &BucketName, variables: &Variables) -> Result<MicrosoftAzureBuilder> {
    use AzureConfigKey as Key;
    let mut builder = MicrosoftAzureBuilder::new();
    for (key, value) in settings(variables, "AZURE_") {
        builder = builder.with_config(key, value);
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let is_on = |key| is_true(builder.get_config_value(&key));
    let has_key = has(Key::AccessKey) || has(Key::SasKey) || has(Key::Token);
    let has_service_principal = has(Key::ClientId)
        && has(Key::AuthorityId)
        && (has(Key::ClientSecret) || has(Key::FederatedTokenFile));
    let needs_none =
        is_on(Key::UseAzureCli) || is_on(Key::UseEmulator) || is_on(Key::SkipSignature);
    if !(has_key || has_service_principal || needs_none) {
        require_instance_role(
            variables,
            "AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY",
        )?;
    }
    check_header_text(variables, &["AZURE_STORAGE_TOKEN"])?;
    Ok(builder
        .with_container_name(&bucket.name)
        .with_retry(RETRIES)
        .with_http_connector(Connector::default()))
}

/// The variables with this prefix that a client's builder has a key for.
fn settings<'a, Key: FromStr>(variables: &'a Variables, prefix: &str) -> Vec<(Key, &'a str)> {
    let mut known = Vec::new();
    for (name, value) in &variables.0 {
        if name.starts_with(prefix)
            && !value.is_empty()
            && let Ok(key) = name.to_lowercase().parse()
        {
            known.push((key, value.as_str()));
        }
    }
    known
}

/// Reads a flag as `object_store` does.
fn is_true(value: Option<impl AsRef<str>>) -> bool {
    value.is_some_and(|value| {
        let value = value.as_ref().to_lowercase();
        matches!(value.as_str(), "1" | "true" | "on" | "yes" | "y")
    })
}

/// For a client that has no credentials. `alternative` names the variables that would give it some.
fn require_instance_role(variables: &Variables, alternative: &str) -> Result<()> {
    if !is_true(variables.get(INSTANCE_ROLE)) {
        bail!(
            Storage,
            "no credentials. Set {alternative}. \
             To use this machine's or container's role, set {INSTANCE_ROLE}=true"
        );
    }
    Ok(())
}

/// `variable` is the one that sets `allows_http`.
fn check_endpoint(endpoint: &str, allows_http: bool, variable: &str) -> Result<Url> {
    // The client parses it with both of these, and they accept different texts.
    if let (Ok(url), Ok(_)) = (Url::parse(endpoint), endpoint.parse::<http::Uri>()) {
        match url.scheme() {
            "https" => return Ok(url),
            "http" if allows_http => return Ok(url),
            "http" => bail!(
                Invalid,
                "the endpoint is not encrypted. Set {variable}=true to use it all the same"
            ),
            _ => {}
        }
    }
    bail!(
        Invalid,
        "the endpoint must be a URL that starts with https:// or http://"
    )
}

/// The signer panics on text that can't go in a header, such as a pasted line break.
fn check_header_text(variables: &Variables, names: &[&str]) -> Result<()> {
    for name in names {
        let value = variables.get(name).unwrap_or_default();
        if !value.chars().all(|c| c.is_ascii_graphic()) {
            bail!(
                Invalid,
                "{name} holds a space, a line break or a character outside ASCII"
            );
        }
    }
    Ok(())
}
