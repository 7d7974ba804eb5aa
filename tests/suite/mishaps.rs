//! Replies that look like success, or like another writer's, and are not.

use datafusion::prelude::SessionContext;
use mct_tests::{Dialect, Mishap, Operation};

use crate::support::{CACHED, Place, Session, assert_mentions};

const ALWAYS: usize = usize::MAX;
const OVERWRITE: &str = "INSERT OVERWRITE TABLE t VALUES ('new')";

/// A session whose store is the application's own client, so that no reply can be looked into.
pub async fn with_registered_store(place: &Place, dialect: Dialect) -> Session {
    let context = SessionContext::new();
    context.register_object_store(&place.root.parse().unwrap(), place.mock().client(dialect));
    Session::open(place.builder(), context, &place.root).await
}

/// The table `t`, which holds the row `old`.
async fn table(dialect: Dialect, is_registered: bool) -> (Place, Session) {
    let place = Place::on_mock(dialect).await;
    let session = if is_registered {
        with_registered_store(&place, dialect).await
    } else {
        place.session().await
    };
    session
        .run("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t'; INSERT INTO t VALUES ('old')")
        .await;
    (place, session)
}

/// What another engine would read from the table's folder.
fn data_files(place: &Place) -> Vec<bytes::Bytes> {
    place
        .mock()
        .contents("b/data/t/")
        .into_iter()
        .filter(|(path, _)| !path.contains("/_"))
        .map(|file| file.1)
        .collect()
}

#[tokio::test]
async fn a_copy_that_is_not_done_is_waited_for_or_made_again() {
    for (dialect, is_registered, mishap) in [
        (Dialect::Azure, false, Mishap::PendingCopy("success")),
        (Dialect::Azure, true, Mishap::PendingCopy("success")),
        (Dialect::Azure, false, Mishap::PendingCopy("failed")),
        (Dialect::S3, false, Mishap::Error(200, "ServiceUnavailable")),
        (Dialect::S3, true, Mishap::Error(200, "ServiceUnavailable")),
        (Dialect::S3, false, Mishap::CutShort),
        (Dialect::S3, true, Mishap::CutShort),
        (Dialect::Oss, false, Mishap::CutShort),
        (Dialect::Gcs, false, Mishap::Error(200, "InternalError")),
    ] {
        let (place, session) = table(dialect, is_registered).await;
        place.mock().befall(Operation::Copy, mishap, 1);
        session.run(OVERWRITE).await;
        assert_eq!(
            data_files(&place),
            ["new\n"],
            "{dialect:?}, {is_registered}, {mishap:?}"
        );
    }
}

#[tokio::test]
async fn a_copy_that_never_succeeds_fails_the_write_and_keeps_the_old_rows() {
    for (dialect, is_registered, mishap, reason) in [
        (
            Dialect::Azure,
            false,
            Mishap::PendingCopy("failed"),
            "failed",
        ),
        (
            Dialect::Azure,
            false,
            Mishap::PendingCopy("aborted"),
            "aborted",
        ),
        (
            Dialect::S3,
            false,
            Mishap::Error(200, "AccessDenied"),
            "AccessDenied",
        ),
        (
            Dialect::S3,
            true,
            Mishap::Error(200, "AccessDenied"),
            "copy",
        ),
        (Dialect::Oss, false, Mishap::CutShort, "copy"),
    ] {
        let (place, session) = table(dialect, is_registered).await;
        place.mock().befall(Operation::Copy, mishap, ALWAYS);
        assert_mentions(session.error(OVERWRITE).await, &[reason]);
        assert_eq!(session.one("SELECT * FROM t").await, "old");
        assert_eq!(data_files(&place), ["old\n"], "{dialect:?}, {mishap:?}");
    }
}

#[tokio::test]
async fn a_copy_that_the_store_confirms_costs_one_request() {
    for dialect in [Dialect::S3, Dialect::Oss, Dialect::Gcs, Dialect::Azure] {
        let (place, _session) = table(dialect, false).await;
        let requests = place.mock().take_requests();
        let on_target = requests
            .iter()
            .filter(|request| request.verb != "LIST" && !request.path.contains("/_"));
        let verbs: Vec<_> = on_target
            .filter(|request| request.path.starts_with("b/data/t/"))
            .map(|r| r.verb)
            .collect();
        assert_eq!(verbs, ["PUT"], "{dialect:?}");
    }
}

/// Large enough to be uploaded in parts.
const LARGE_OVERWRITE: &str = "INSERT OVERWRITE TABLE t SELECT repeat('x', 1000000) FROM range(12)";

#[tokio::test]
async fn a_file_too_large_for_one_copy_is_published_whole() {
    for dialect in [Dialect::S3, Dialect::Oss] {
        let (place, session) = table(dialect, false).await;
        place
            .mock()
            .behave(|behaviour| behaviour.max_copy_bytes = Some(1000));
        session.run(LARGE_OVERWRITE).await;
        assert_eq!(
            session.one("SELECT count(*), sum(length(s)) FROM t").await,
            "12 | 12000000"
        );
        assert_eq!(place.mock().unfinished_uploads(), 0);
    }
}

#[tokio::test]
async fn an_upload_counts_only_once_the_store_says_that_it_is_complete() {
    let (place, session) = table(Dialect::S3, false).await;
    place.mock().befall(
        Operation::CompleteUpload,
        Mishap::Error(200, "InvalidPart"),
        1,
    );
    assert_mentions(session.error(LARGE_OVERWRITE).await, &["InvalidPart"]);
    assert_eq!(data_files(&place), ["old\n"]);
    place
        .mock()
        .befall(Operation::CompleteUpload, Mishap::CutShort, 1);
    session.run(LARGE_OVERWRITE).await;
    assert_eq!(session.one("SELECT count(*) FROM t").await, "12");
}

#[tokio::test]
async fn a_key_that_was_not_deleted_is_tried_again_or_reported() {
    let (place, session) = table(Dialect::S3, false).await;
    for mishap in [Mishap::KeyError("InternalError"), Mishap::CutShort] {
        place.mock().befall(Operation::BulkDelete, mishap, 1);
        session.run(OVERWRITE).await;
        assert_eq!(data_files(&place), ["new\n"]);
    }
    place.mock().befall(
        Operation::BulkDelete,
        Mishap::KeyError("AccessDenied"),
        ALWAYS,
    );
    session.run(OVERWRITE).await;
    assert_mentions(session.take_notices(), &["committed", "AccessDenied"]);
    assert_eq!(session.one("SELECT * FROM t").await, "new");
}

#[tokio::test]
async fn a_conflict_on_a_create_only_write_is_not_another_writer() {
    for (is_registered, mishap) in [
        (false, Mishap::Error(409, "ConditionalRequestConflict")),
        (true, Mishap::Error(409, "ConditionalRequestConflict")),
        // The file was there, and has been deleted since.
        (false, Mishap::Error(412, "PreconditionFailed")),
    ] {
        let (place, session) = table(Dialect::S3, is_registered).await;
        for statement in [
            &format!("CREATE EXTERNAL TABLE c (s STRING) LOCATION '$DATA/t' {CACHED}"),
            OVERWRITE,
            "ALTER TABLE c REFRESH METADATA",
        ] {
            place.mock().befall(Operation::Create, mishap, 2);
            session.run(statement).await;
        }
        assert_eq!(place.session().await.one("SELECT * FROM c").await, "new");
    }
}

#[tokio::test]
async fn a_conflict_does_not_leave_a_marker_unwritten() {
    let place = Place::on_mock(Dialect::S3).await;
    place.mock().befall(
        Operation::Create,
        Mishap::Error(409, "ConditionalRequestConflict"),
        1,
    );
    place.session().await.run("CREATE VIEW v AS SELECT 1").await;
    assert_eq!(
        place.mock().contents("b/warehouse/_warehouse.json").len(),
        1
    );
}

#[tokio::test]
async fn a_lasting_conflict_is_the_stores_error() {
    let (place, session) = table(Dialect::Azure, false).await;
    place.mock().befall(
        Operation::Create,
        Mishap::Error(409, "ContainerBeingDeleted"),
        100,
    );
    let error = session
        .error("CREATE VIEW IF NOT EXISTS v AS SELECT 1")
        .await;
    assert_mentions(error, &["ContainerBeingDeleted"]);
}

#[tokio::test]
async fn versioning_that_is_turned_on_later_stops_every_commit() {
    for is_suspended in [false, true] {
        let (place, session) = table(Dialect::Oss, false).await;
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE c (s STRING) LOCATION '$DATA/t' {CACHED}"
            ))
            .await;
        let commits = || {
            let mut stored = place.mock().contents("");
            // A failed refresh says why, and leaves its chunk for orphan removal.
            stored.retain(|path, _| !path.ends_with("failure.json") && !path.ends_with(".parquet"));
            stored
        };
        let before = commits();
        place.mock().behave(|behaviour| {
            behaviour.dialect = Dialect::VersionedOss;
            behaviour.is_versioning_suspended = is_suspended;
        });
        for session in [session, place.session().await] {
            for statement in [
                "CREATE VIEW v AS SELECT 1",
                "ALTER TABLE c REFRESH METADATA",
                OVERWRITE,
                "DROP TABLE t",
            ] {
                assert_mentions(
                    session.error(statement).await,
                    &["create-only", "versioning"],
                );
            }
            assert_eq!(session.one("SELECT * FROM t").await, "old");
            session.mct.wait_for_writes().await;
        }
        assert_eq!(commits(), before);
    }
}

#[tokio::test]
async fn a_write_that_versioning_overtakes_is_taken_back() {
    let (place, session) = table(Dialect::Oss, false).await;
    place
        .mock()
        .befall(Operation::Create, Mishap::RivalThenVersioning, 1);
    assert_mentions(
        session.error("CREATE VIEW rivalled AS SELECT 1").await,
        &["versioning"],
    );
    let stored = place
        .mock()
        .contents("")
        .into_iter()
        .filter(|(path, _)| path.contains("rivalled"));
    assert_eq!(
        stored.map(|file| file.1).collect::<Vec<_>>(),
        ["the rival's commit"]
    );
}

#[tokio::test]
async fn only_oss_is_probed_before_each_commit() {
    for dialect in [Dialect::S3, Dialect::Oss, Dialect::Gcs, Dialect::Azure] {
        let (place, session) = table(dialect, false).await;
        place.mock().take_requests();
        session.run(OVERWRITE).await;
        let probed = place
            .mock()
            .take_requests()
            .iter()
            .any(|request| request.path.contains(".probe"));
        assert_eq!(probed, dialect == Dialect::Oss);
        assert!(
            place
                .mock()
                .contents("")
                .keys()
                .all(|path| !path.contains(".probe"))
        );
    }
}
