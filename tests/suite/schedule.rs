//! Scheduled refreshes, on a clock that the test moves.

use chrono::TimeDelta;
use mct_tests::Dialect;

use crate::support::{Place, Session, TestClock, assert_mentions, eventually};

const PERIODIC: &str = "CREATE EXTERNAL TABLE t (id INT) LOCATION '$DATA/t' TBLPROPERTIES ('metadata.cache.mode' = 'periodic', 'metadata.staleness.seconds' = 60)";

async fn refreshes(session: &Session) -> Vec<String> {
    session.run("SELECT to_char(committed_at, '%d %H:%M') FROM mct_history('t') WHERE operation = 'refresh' ORDER BY version").await
}

#[tokio::test]
async fn crontab_runs_once_a_day_across_daylight_saving_changes() {
    for (start, expression, expected) in [
        // 02:30 does not exist on 10 March, and 01:30 comes twice on 3 November.
        (
            "2024-03-09T00:00:00Z",
            "0 30 2 * * ?",
            vec!["09 07:30", "10 07:00", "11 06:30"],
        ),
        (
            "2024-11-02T00:00:00Z",
            "0 30 1 * * ?",
            vec!["02 05:30", "03 05:30", "04 06:30"],
        ),
        // Quartz's first weekday is Sunday.
        ("2024-11-02T00:00:00Z", "0 0 14 ? * 1", vec!["03 19:00"]),
    ] {
        let (place, clock) = (Place::on_disk(), TestClock::at(start.parse().unwrap()));
        place.write("t/a", "1").await;
        let session = clock.session(&place).await;
        let properties = format!(
            "'metadata.cache.mode' = 'crontab', 'metadata.crontab.expression' = '{expression}', 'metadata.crontab.timezone' = 'America/New_York'"
        );
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t (id INT) LOCATION '$DATA/t' TBLPROPERTIES ({properties})"
            ))
            .await;
        for _ in 0..3 * 48 {
            clock.advance(TimeDelta::minutes(30));
            session.mct.run_due().await.unwrap();
        }
        assert_eq!(refreshes(&session).await, expected, "{expression}");
        clock.advance(TimeDelta::days(8));
        assert_eq!(session.one("SELECT * FROM t").await, "1");
        assert_mentions(session.take_notices(), &["old", "has not run"]);
    }
}

#[tokio::test]
async fn an_overdue_periodic_table_refreshes_on_query_but_not_on_explain() {
    let (place, clock) = (
        Place::on_mock(Dialect::S3).await,
        TestClock::at(chrono::Utc::now()),
    );
    place.write("t/a", "1").await;
    let session = clock.session(&place).await;
    session
        .run(&format!("{PERIODIC}; EXPLAIN SELECT * FROM t"))
        .await;
    assert_eq!(refreshes(&session).await.len(), 0);
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "1");
    place.write("t/b", "2").await;
    clock.advance(TimeDelta::seconds(59));
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "1");

    clock.advance(TimeDelta::seconds(1));
    place
        .mock()
        .behave(|behaviour| behaviour.is_read_only = true);
    session.take_notices();
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "1");
    assert_mentions(session.take_notices(), &["1m 0s old", "AccessDenied"]);
    place
        .mock()
        .behave(|behaviour| behaviour.is_read_only = false);
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn several_schedulers_list_once_and_back_off_from_a_failure() {
    let (place, clock) = (
        Place::on_mock(Dialect::S3).await,
        TestClock::at(chrono::Utc::now()),
    );
    place.write("t/a", "1").await;
    let sessions = futures::future::join_all((0..4).map(|_| clock.session(&place))).await;
    sessions[0].run(PERIODIC).await;
    let listings_after = async |seconds| {
        place.mock().take_requests();
        clock.advance(TimeDelta::seconds(seconds));
        futures::future::try_join_all(sessions.iter().map(|session| session.mct.run_due()))
            .await
            .unwrap();
        place.mock().take_listings("b/data").len()
    };
    assert_eq!(
        [
            listings_after(0).await,
            listings_after(30).await,
            listings_after(30).await
        ],
        [1, 0, 1]
    );

    place.set("t/a", None).await;
    let mut tries = Vec::new();
    for seconds in [60, 9, 1, 19, 1] {
        tries.push(listings_after(seconds).await);
    }
    assert_eq!(tries, [1, 0, 1, 0, 1]);
    assert_mentions(
        sessions[0]
            .one("SELECT files, failures, last_error FROM mct_tables()")
            .await,
        &["1 | 3 | ", "doesn't empty a table"],
    );
    place.write("t/b", "2").await;
    listings_after(40).await;
    assert_eq!(
        sessions[0]
            .one("SELECT files, failures, last_error FROM mct_tables()")
            .await,
        "1 | 0 | NULL"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_scheduler_notices_a_new_table_and_compacts_it_if_asked() {
    let place = Place::on_disk();
    for file in 0..6 {
        place.write(&format!("t/{file}"), "1").await;
    }
    let (session, scheduler) = (
        place.session().await,
        place.session().await.mct.start_scheduler(),
    );
    session
        .run(&PERIODIC.replace("60)", "60, 'mct.compaction.enabled' = true)"))
        .await;
    eventually(async || {
        session
            .one("SELECT files, copy_bytes > 0 FROM mct_tables()")
            .await
            == "6 | true"
    })
    .await;
    scheduler.stop().await;
}
