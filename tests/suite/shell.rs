//! The shell, as a program.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use crate::support::{Place, assert_mentions, eventually, files_below};

fn run(place: &Place, arguments: &[&str]) -> (Option<i32>, String, String) {
    let done = place.shell().args(arguments).output().unwrap();
    (
        done.status.code(),
        String::from_utf8(done.stdout).unwrap(),
        String::from_utf8(done.stderr).unwrap(),
    )
}

/// A process that is killed when the test ends, however it ends.
pub struct Service(pub Child, pub String);

impl Service {
    /// Starts it and waits for the line that has `announcement`, keeping the rest of that line.
    pub fn start(command: &mut Command, announcement: &str) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let rest = lines.find_map(|line| Some(line.split_once(announcement)?.1.to_owned()));
        std::thread::spawn(move || lines.for_each(drop));
        Self(child, rest.expect("the service to start"))
    }

    pub fn signal(&mut self, name: &str) -> Option<i32> {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.0.id())])
                .status()
                .unwrap()
                .success()
        );
        self.0.wait().unwrap().code()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn each_format_keeps_every_value() {
    let place = Place::on_disk();
    let query = "SELECT NULL AS z, '' AS e, 'a,\"b' AS s, CAST(1.5 AS DECIMAL(4,2)) AS d, CAST('NaN' AS DOUBLE) AS x, TIMESTAMP '9999-12-31 01:02:03' AS t, map([1], ['v']) AS m";
    let object = r#"{"z":null,"e":"","s":"a,\"b","d":1.50,"x":"NaN","t":"9999-12-31T01:02:03","m":{"1":"v"}}"#;
    for (format, expected) in [
        ("csv", "z,e,s,d,x,t,m\n,\"\",\"a,\"\"b\",1.50,NaN,9999-12-31 01:02:03,\"{\"\"1\"\":\"\"v\"\"}\"\n".into()),
        ("ndjson", format!("{object}\n")),
        ("json", format!("[\n{object}\n]\n")),
    ] {
        assert_eq!(run(&place, &["--format", format, "-c", query]), (Some(0), expected, String::new()));
    }
    assert_eq!(
        run(&place, &["--format", "json", "-c", "SELECT 1 WHERE false"]).1,
        "[\n]\n"
    );
    assert_eq!(
        run(&place, &["-c", "SELECT '杭州' || chr(27) AS a"]).1,
        "┌────────────┐\n│ a          │\n├────────────┤\n│ 杭州\\u001b │\n└────────────┘\n"
    );
    assert_eq!(
        files_below(place.scratch.path()).len(),
        0,
        "a query makes no warehouse"
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_says_where() {
    let place = Place::on_disk();
    std::fs::write(place.path("job.sql"), "\u{feff}CREATE TABLE t AS SELECT ${hivevar:n} AS n;\r\n-- note; more\r\nSELECT n FROM t; SELECT\r\n  n, nope FROM t;\r\nSELECT 9").unwrap();
    let (code, out, errors) = run(
        &place,
        &[
            "--format",
            "csv",
            "--hivevar",
            "n=4",
            "-c",
            "SELECT 1 AS first",
            "-f",
            "job.sql",
            "-c",
            "SELECT 8",
        ],
    );
    assert_eq!((code, out.as_str()), (Some(1), "first\n1\nn\n4\n"));
    assert_mentions(
        errors,
        &[
            "OK: rows 1",
            "Error: job.sql, line 4, column 6: No field named nope",
        ],
    );
    assert_mentions(
        run(&place, &["-c", "SELECT 1;\n SELECT 1 +* 2"]).2,
        &["line 2, column 12"],
    );
    assert_mentions(
        run(&place, &["-c", "CREATE EXTERNAL TABLE u (a INTT)"]).2,
        &["line 1, column 28: expected a type"],
    );
}

#[test]
fn stdin_is_a_script_and_a_closed_pipe_ends_quietly() {
    let place = Place::on_disk();
    let mut child = place
        .shell()
        .args(["--format", "csv"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"SELECT * FROM range(10000000000)")
        .unwrap();
    let mut start = [0; 8];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let done = child.wait_with_output().unwrap();
    assert_eq!(
        (&start, done.status.code(), done.stderr),
        (b"value\n0\n", Some(0), Vec::new())
    );
}

#[test]
fn a_comment_ends_with_its_line_however_lines_end() {
    let place = Place::on_disk();
    for end in ["\n", "\r\n", "\r"] {
        let script = ["-- first", "SELECT 1 -- second", "+ 1 AS n"].join(end);
        assert_eq!(
            place
                .shell()
                .args(["--format", "csv", "-c", &script])
                .output()
                .unwrap()
                .stdout,
            b"n\n2\n"
        );
    }
}

#[tokio::test]
async fn ctrl_c_cancels_a_write_and_leaves_nothing() {
    for waits_for_a_file in [false, true] {
        let place = Place::on_disk();
        let script = "CREATE EXTERNAL TABLE t (n BIGINT) LOCATION 'data/t'; SET hive.x = 1; INSERT INTO t SELECT * FROM range(10000000000)";
        let mut shell = Service::start(place.shell().args(["-c", script]), "hive.x");
        eventually(async || !waits_for_a_file || !files_below(&place.path("data")).is_empty())
            .await;
        assert_eq!(shell.signal("INT"), Some(130));
        assert_eq!(files_below(&place.path("data")).len(), 0);
    }
}

#[test]
fn the_longest_statement_allowed_runs() {
    let chain = format!(
        "SELECT count(*) AS n FROM range(9) WHERE {}",
        (0..1200)
            .map(|n| format!("value % 7 = {n}"))
            .collect::<Vec<_>>()
            .join(" OR ")
    );
    let nested = format!("SELECT {}1{} AS n", "(1 + ".repeat(95), ")".repeat(95));
    assert_eq!(
        run(
            &Place::on_disk(),
            &["--format", "csv", "-c", &chain, "-c", &nested]
        )
        .1,
        "n\n9\nn\n96\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scheduler_serves_metrics_and_stops_on_sigterm() {
    let place = Place::on_disk();
    let mut scheduler = Service::start(
        place
            .shell()
            .args(["scheduler", "--metrics", "127.0.0.1:0"]),
        "Metrics are at http://",
    );
    place.write("t/a", "1").await;
    let properties =
        "TBLPROPERTIES ('metadata.cache.mode' = 'periodic', 'metadata.staleness.seconds' = 60)";
    place
        .session()
        .await
        .run(&format!(
            "CREATE EXTERNAL TABLE `a\"b` (n INT) LOCATION '$DATA/t' {properties}"
        ))
        .await;
    let scrape = || {
        let (mut stream, mut reply) = (
            std::net::TcpStream::connect(scheduler.1.trim_end_matches("/metrics")).unwrap(),
            String::new(),
        );
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    };
    eventually(async || scrape().contains("mct_files{table=\"datafusion.public.`a\\\"b`\"} 1"))
        .await;
    assert_mentions(
        scrape(),
        &[
            "# TYPE mct_refresh_age_seconds gauge",
            "mct_refresh_failures{",
        ],
    );
    assert_eq!(scheduler.signal("TERM"), Some(0));
}
