//! Real processes on one warehouse, some of them killed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::prelude::*;

use crate::support::{CACHED, Place};

fn run(place: &Place, sql: &str) -> Vec<String> {
    let done = place
        .shell()
        .args(["--format", "csv", "-c", sql])
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{sql}: {}",
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8(done.stdout)
        .unwrap()
        .lines()
        .map(Into::into)
        .collect()
}

fn add_file(place: &Place, name: &str) {
    std::fs::create_dir_all(place.path("data/t")).unwrap();
    std::fs::write(place.path(name), "1")
        .and_then(|()| std::fs::rename(place.path(name), place.path("data/t").join(name)))
        .unwrap();
}

#[test]
fn eight_processes_never_see_a_file_twice_lose_one_or_go_back() {
    let place = Place::on_disk();
    add_file(&place, "first");
    run(
        &place,
        &format!("CREATE EXTERNAL TABLE t (n INT) LOCATION 'data/t' {CACHED}"),
    );
    std::thread::scope(|scope| {
        for process in 0..8 {
            let place = &place;
            scope.spawn(move || {
                let mut seen = 0;
                for round in 1..=6 {
                    add_file(place, &format!("{process}-{round}"));
                    let counts = format!("SELECT count(*), count(DISTINCT key), count(*) FILTER (WHERE key LIKE '{process}-%') FROM mct_files('t')");
                    let answer = run(place, &format!("ALTER TABLE t REFRESH METADATA; {counts}"));
                    let [all, distinct, own] = answer[1].split(',').map(|count| count.parse::<usize>().unwrap()).collect::<Vec<_>>()[..] else { panic!("{answer:?}") };
                    assert!(all == distinct && own == round && all > seen, "{answer:?} after {seen}");
                    seen = all;
                }
            });
        }
    });
    assert_eq!(run(&place, "SELECT sum(n) FROM t")[1], "49");
    assert_eq!(
        run(&place, "SELECT sum(files_removed) FROM mct_history('t')")[1],
        "0"
    );
}

#[test]
fn a_kill_at_any_moment_leaves_the_old_state_or_the_new() {
    let (place, random) = (Place::on_disk(), &mut StdRng::seed_from_u64(0));
    let table = "(n INT) PARTITIONED BY (p INT) LOCATION 'data/t'";
    let job = |mark: usize| {
        format!(
            "INSERT OVERWRITE TABLE w SELECT {mark}, value FROM range(20); ALTER TABLE t REFRESH METADATA;
             DROP TABLE IF EXISTS other; CREATE EXTERNAL TABLE other {table} {CACHED}; ALTER TABLE other REFRESH METADATA"
        )
    };
    run(
        &place,
        &format!("CREATE EXTERNAL TABLE w {table}; CREATE EXTERNAL TABLE t {table} {CACHED}"),
    );
    // How long the job takes here only spreads the kills over it.
    let began = Instant::now();
    run(&place, &job(0));
    let length = began.elapsed();
    for mark in 1..=20 {
        let mut victim = place
            .shell()
            .args(["-c", &job(mark)])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(random.random_range(Duration::ZERO..length));
        victim.kill().and_then(|()| victim.wait()).unwrap();
        let seen = run(
            &place,
            "SELECT count(*), count(DISTINCT n) FROM w; SELECT count(*), count(DISTINCT split_part(key, '-', 2)) FROM mct_files('t')",
        );
        assert_eq!([&seen[1], &seen[3]], ["20,1", "20,1"]);
    }
    assert_eq!(
        run(
            &place,
            &format!(
                "{}; SELECT sum(t.n + other.n) FROM t JOIN other USING (p)",
                job(100)
            )
        )[1],
        "4000"
    );
}
