//! No credential is stored or printed.

use std::error::Error as _;

use itertools::Itertools;
use mct_tests::{Dialect, Mishap, Operation};

use crate::support::{CACHED, Place, assert_mentions, files_below};

const SECRET: &str = "hunter2";

/// What object_store, Hadoop's connectors, Iceberg and MaxCompute call their credentials.
const SECRET_KEYS: &str = "
    aws_access_key_id aws_secret_access_key aws_session_token aws_token token aws_sse_customer_key_base64
    azure_storage_account_key azure_storage_access_key azure_storage_master_key azure_storage_client_secret
    azure_storage_sas_key sas_token azure_storage_token bearer_token azure_fabric_session_token
    AZURE_STORAGE_CONNECTION_STRING google_service_account_key
    fs.s3a.access.key fs.s3a.bucket.logs.secret.key fs.s3a.session.token fs.s3a.encryption.key
    fs.s3a.server-side-encryption.key fs.s3a.proxy.password fs.s3n.awsSecretAccessKey
    fs.azure.account.key.acme.dfs.core.windows.net fs.azure.sas.logs.acme.blob.core.windows.net
    spark.hadoop.fs.azure.sas.logs.acme fs.azure.sas.fixed.token fs.azure.account.oauth2.client.secret
    fs.azure.account.oauth2.refresh.token.acme.dfs.core.windows.net fs.azure.account.oauth2.user.password
    fs.azure.encryption.encoded.client-provided-key fs.adl.oauth2.credential
    fs.gs.auth.service.account.private.key fs.gs.auth.refresh.token fs.gs.auth.access.token.credential
    fs.gs.encryption.key fs.oss.accessKeyId fs.oss.accessKeySecret fs.oss.securityToken
    odps.access.id odps.access.key odps.sts.token gcs.oauth2.token s3.sse.key adls.sas-token.acme";

const SECRET_VALUES: [&str; 8] = [
    "sv=2024-11-04&sp=rl&sig=hunter2",
    "https://b.s3.example/k?X-Amz-Expires=60&X-Amz-Signature=hunter2",
    "DefaultEndpointsProtocol=https;AccountName=acme;AccountKey=hunter2==",
    "jdbc:sqlserver://db.example;user=me;password=hunter2",
    "postgres://me:hunter2@db.example/shop",
    r#"{"type": "service_account", "private_key": "hunter2"}"#,
    "Bearer hunter2hunter2hunter2",
    "-----BEGIN PRIVATE KEY----- hunter2",
];

/// All that an application could print of an error.
fn printed(error: &datafusion_mct::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    format!(
        "{error} {error:?} {}",
        causes.map(|cause| format!("{cause} {cause:?}")).join(" ")
    )
}

#[track_caller]
fn assert_clean(text: &str) {
    assert!(!text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn a_credential_is_refused_wherever_it_would_be_stored() {
    let place = Place::on_disk();
    let session = place.session().await;
    session.run("CREATE TABLE t (s STRING)").await;
    let named = SECRET_KEYS.split_whitespace().map(|key| (key, SECRET));
    let shaped = ["note", "comment"]
        .into_iter()
        .cartesian_product(SECRET_VALUES);
    let create = "CREATE EXTERNAL TABLE u (s STRING)";
    let mut statements = vec![
        format!(
            "{create} STORED AS CSV LOCATION '$DATA/u' OPTIONS ('azure.storage.sas.key' '{SECRET}')"
        ),
        format!("{create} LOCATION 'az://b?sv=1&sig={SECRET}'"),
        format!("{create} LOCATION 's3://me:{SECRET}@b/u'"),
        format!("{create} LOCATION 'file://$DATA/u?sv=1&sig={SECRET}'"),
        format!("{create} LOCATION 'AccountName=acme;AccountKey={SECRET}'"),
        format!("SET azure_storage_sas_key = '{SECRET}'"),
    ];
    for (key, value) in named.chain(shaped) {
        statements.extend([
            format!("{create} LOCATION '$DATA/u' TBLPROPERTIES ('{key}' = '{value}')"),
            format!("ALTER TABLE t SET TBLPROPERTIES ('{key}' = '{value}')"),
            format!("ALTER TABLE t SET SERDEPROPERTIES ('{key}' = '{value}')"),
        ]);
    }
    for statement in statements {
        let error = session.error(&statement).await;
        assert_mentions(&error, &["credential"]);
        assert_clean(&printed(&error));
        // This is what keeps a statement out of the shell's history.
        assert_clean(&datafusion_mct::redact(&statement));
    }
    assert_clean(&String::from_utf8_lossy(
        &files_below(place.scratch.path()).into_values().concat(),
    ));
}

#[tokio::test]
async fn harmless_properties_are_kept() {
    let place = Place::on_disk();
    let session = place.session().await;
    session.run("CREATE EXTERNAL TABLE t (token STRING, password STRING) LOCATION '$DATA/secret=1/token=2'").await;
    for (key, value) in [
        ("primary.key", "token"),
        ("sort.key", "password,secret"),
        ("token.column", "token"),
        ("tokenizer", "whitespace"),
        ("null.token", "NA"),
        ("owner.secretary", "Kim"),
        ("contains.passwords", "false"),
        ("fs.s3a.encryption.algorithm", "SSE-KMS"),
        (
            "fs.s3a.aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        ),
        ("fs.azure.account.oauth2.token.file", "/var/run/token"),
        ("source", "abfss://logs@acme.dfs.core.windows.net/t"),
        ("wiki", "https://wiki.example:8443/people/@kim?page=2"),
        ("upstream.type", "struct<token:string,password:string>"),
        (
            "upstream.schema",
            r#"{"fields":[{"name":"token","type":"string"}]}"#,
        ),
    ] {
        session
            .run(&format!(
                "ALTER TABLE t SET TBLPROPERTIES ('{key}' = '{value}')"
            ))
            .await;
        assert_mentions(
            place.session().await.one("SHOW TBLPROPERTIES t").await,
            &[&format!("{key} | {value}")],
        );
    }
}

#[tokio::test]
async fn a_credential_that_was_stored_earlier_is_hidden_and_can_be_unset() {
    let place = Place::on_mock(Dialect::S3).await;
    place.write("t/a", "1").await;
    let create = "CREATE EXTERNAL TABLE t (n INT) COMMENT 'VALUE' LOCATION '$DATA/t'
                  TBLPROPERTIES ('KEY' = 'VALUE', 'note' = 'VALUE', 'metadata.cache.mode' = 'manual')";
    place
        .session()
        .await
        .run(&format!("{create}; ALTER TABLE t REFRESH METADATA"))
        .await;
    let definitions = || place.mock().contents("b/warehouse/_catalog/tables");
    for (path, content) in definitions() {
        let text = String::from_utf8_lossy(&content).replace("KEY", "fs.s3a.encryption.key");
        place
            .mock()
            .fill([path], text.replace("VALUE", "sv=1&sig=hunter2"));
    }
    let session = place.session().await;
    assert_eq!(session.one("SELECT * FROM t").await, "1");
    for shown in [
        "SHOW TBLPROPERTIES t",
        "SHOW CREATE TABLE t",
        "DESCRIBE FORMATTED t",
        "EXPLAIN VERBOSE SELECT * FROM t",
    ] {
        assert_clean(&session.one(shown).await);
    }
    session
        .run("ALTER TABLE t UNSET TBLPROPERTIES ('fs.s3a.encryption.key')")
        .await;
    let latest = String::from_utf8_lossy(&definitions().pop_last().unwrap().1).into_owned();
    assert!(
        !latest.contains("fs.s3a") && !latest.contains(SECRET),
        "{latest}"
    );
    session
        .run("ANALYZE TABLE t COMPUTE STATISTICS; DROP TABLE t")
        .await;
    assert_eq!(session.run("SHOW TABLES").await.len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stores_error_repeats_no_credential() {
    for (dialect, as_xml) in [Dialect::S3, Dialect::Oss, Dialect::Azure]
        .into_iter()
        .cartesian_product([true, false])
    {
        let mut place = Place::on_mock(dialect).await;
        place
            .variables
            .retain(|(name, _)| name != "AZURE_STORAGE_ACCOUNT_KEY");
        let signed = format!("sv=2024-11-04&sig={SECRET}%2B{SECRET}%3D");
        for (name, value) in [
            ("AWS_SESSION_TOKEN", SECRET),
            ("OSS_SESSION_TOKEN", SECRET),
            ("AZURE_STORAGE_SAS_KEY", &signed),
        ] {
            place.variables.push((name.into(), value.into()));
        }
        let session = place.session().await;
        let table = "(n INT) LOCATION '$DATA/t'";
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t {table}; CREATE EXTERNAL TABLE c {table} {CACHED}"
            ))
            .await;
        let overwrite = "INSERT OVERWRITE TABLE t VALUES (1)";
        session.run(overwrite).await;

        place
            .mock()
            .befall(Operation::BulkDelete, Mishap::Echo { as_xml }, usize::MAX);
        let logged = place
            .shell()
            .env("RUST_LOG", "debug")
            .args(["-c", overwrite])
            .output()
            .unwrap()
            .stderr;
        assert_mentions(
            String::from_utf8_lossy(&logged),
            &["The write is committed", "DEBUG"],
        );
        assert_clean(&String::from_utf8_lossy(&logged));
        assert_clean(&printed(&session.error(overwrite).await));

        place
            .mock()
            .befall(Operation::Create, Mishap::Echo { as_xml }, 1);
        assert_clean(&printed(
            &session.error("ALTER TABLE c REFRESH METADATA").await,
        ));
        place
            .mock()
            .befall(Operation::List, Mishap::Echo { as_xml }, 1);
        assert_clean(&printed(&session.error("SELECT * FROM t").await));
        let stored = place.mock().contents("");
        assert!(stored.keys().any(|path| path.ends_with("failure.json")));
        assert_clean(&String::from_utf8_lossy(
            &stored.into_values().flatten().collect_vec(),
        ));
    }
}

#[tokio::test]
async fn a_failure_that_was_recorded_earlier_shows_no_signature() {
    let place = Place::on_mock(Dialect::S3).await;
    let session = place.session().await;
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t' {CACHED}"
        ))
        .await;
    place
        .mock()
        .befall(Operation::Create, Mishap::Error(403, "REASON"), 1);
    session.error("ALTER TABLE t REFRESH METADATA").await;
    for (path, content) in place
        .mock()
        .contents("")
        .into_iter()
        .filter(|(path, _)| path.ends_with("failure.json"))
    {
        place.mock().fill(
            [path],
            String::from_utf8_lossy(&content).replace("REASON", "/b?sv=1&sig=hunter2"),
        );
    }
    let status = session.one("SELECT last_error FROM mct_tables()").await;
    assert_mentions(&status, &["sig=***"]);
    assert_clean(&status);
}

#[test]
fn the_log_of_a_statement_holds_no_signed_url() {
    let place = Place::on_disk();
    let query = format!("SELECT length('https://acme.example/k?sv=1&sig={SECRET}') AS n");
    let logged = place
        .shell()
        .env("RUST_LOG", "debug")
        .args(["-c", &query])
        .output()
        .unwrap()
        .stderr;
    assert_mentions(String::from_utf8_lossy(&logged), &["acme.example"]);
    assert_clean(&String::from_utf8_lossy(&logged));
}
