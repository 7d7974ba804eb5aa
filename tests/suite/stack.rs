//! No statement overflows a stack of Tokio's size. One that did would abort the whole suite.

use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use itertools::Itertools;

use crate::support::{Place, Session, assert_mentions, lines};

const TOKIO_STACK_BYTES: usize = 2 << 20;

/// Runs a test, and all that it spawns, on such stacks. The table `t` holds 1 and 2.
fn on_small_stacks(partitions: usize, test: impl AsyncFnOnce(Session) + Send + 'static) {
    let run = move || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_stack_size(TOKIO_STACK_BYTES)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(Box::pin(async {
            let place = Place::on_disk();
            let config = SessionConfig::new().with_target_partitions(partitions);
            let context = SessionContext::new_with_config(config);
            let session = Session::open(place.builder(), context, &place.root).await;
            session
                .run("CREATE TABLE t (a BIGINT); INSERT INTO t VALUES (1), (2)")
                .await;
            test(session).await;
        }));
    };
    let thread = std::thread::Builder::new().stack_size(TOKIO_STACK_BYTES);
    thread.spawn(run).unwrap().join().unwrap();
}

fn chain(length: usize, separator: &str, link: fn(usize) -> String) -> String {
    (0..length).map(link).join(separator)
}

/// Puts `inner` in place of the `$` of `outer`, so many times.
fn nest(depth: usize, outer: &str, inner: &str) -> String {
    (0..depth).fold(inner.into(), |inner, _| outer.replace('$', &inner))
}

/// CTEs of which each reads the one before, as `$`.
fn ctes(length: usize, body: &str) -> String {
    let cte = |index: usize| {
        format!(
            "c{} AS ({})",
            index + 1,
            body.replace('$', &format!("c{index}"))
        )
    };
    let all = (0..length).map(cte).join(", ");
    format!("WITH c0 AS (SELECT a FROM t), {all} SELECT count(*) FROM c{length}")
}

/// A kind of statement that can be made as deep as one likes.
struct Shape {
    name: &'static str,
    of_size: fn(usize) -> String,
    /// A size that must run. It is close to the largest that is admitted in an unoptimized build.
    runs: usize,
    /// A size that must be refused.
    refused: usize,
}

const SHAPES: &[Shape] = &[
    Shape {
        name: "plus",
        runs: 295,
        refused: 4000,
        of_size: |n| format!("SELECT a{} FROM t", " + a".repeat(n)),
    },
    Shape {
        name: "filter",
        runs: 285,
        refused: 4000,
        of_size: |n| format!("SELECT count(*) FROM t WHERE a{} > 0", " + a".repeat(n)),
    },
    Shape {
        name: "and",
        runs: 285,
        refused: 1500,
        of_size: |n| {
            format!(
                "SELECT a FROM t WHERE {}",
                chain(n, " AND ", |i| format!("a * a > -{i}"))
            )
        },
    },
    Shape {
        name: "not or",
        runs: 285,
        refused: 1500,
        of_size: |n| {
            format!(
                "SELECT a FROM t WHERE NOT ({})",
                chain(n, " OR ", |i| format!("a * a < -{i}"))
            )
        },
    },
    Shape {
        name: "or",
        runs: 1200,
        refused: 6000,
        of_size: |n| {
            format!(
                "SELECT a FROM t WHERE {}",
                chain(n, " OR ", |i| format!("a < -{i}"))
            )
        },
    },
    Shape {
        name: "union",
        runs: 300,
        refused: 1100,
        of_size: |n| chain(n, " UNION ALL ", |i| format!("SELECT {i}")),
    },
    Shape {
        name: "except",
        runs: 20,
        refused: 200,
        of_size: |n| chain(n, " EXCEPT ", |_| "SELECT a FROM t".into()),
    },
    Shape {
        name: "join",
        runs: 49,
        refused: 400,
        of_size: |n| {
            format!(
                "SELECT count(*) FROM t t0 {}",
                chain(n, " ", |i| format!("JOIN t t{0} ON t{i}.a = t{0}.a", i + 1))
            )
        },
    },
    Shape {
        name: "comma",
        runs: 58,
        refused: 400,
        of_size: |n| {
            format!(
                "SELECT count(*) FROM {}",
                chain(n, ", ", |i| format!("(SELECT a FROM t LIMIT 1) t{i}"))
            )
        },
    },
    Shape {
        name: "ctes",
        runs: 110,
        refused: 700,
        of_size: |n| ctes(n, "SELECT a + 1 AS a FROM $"),
    },
    Shape {
        name: "limits",
        runs: 100,
        refused: 700,
        of_size: |n| ctes(n, "SELECT a FROM $ LIMIT 5"),
    },
    Shape {
        name: "aggregates",
        runs: 22,
        refused: 150,
        of_size: |n| ctes(n, "SELECT max(a) AS a FROM $ GROUP BY a"),
    },
    Shape {
        name: "windows",
        runs: 22,
        refused: 150,
        of_size: |n| {
            ctes(
                n,
                "SELECT min(a) OVER (PARTITION BY a ORDER BY a) AS a FROM $",
            )
            .replace("count(*)", "sum(a)")
        },
    },
    Shape {
        name: "subqueries",
        runs: 98,
        refused: 101,
        of_size: |n| nest(n, "SELECT a FROM ($) s WHERE true", "SELECT a FROM t"),
    },
    Shape {
        name: "case",
        runs: 98,
        refused: 101,
        of_size: |n| {
            format!(
                "SELECT {} FROM t",
                nest(n, "CASE WHEN a > 0 THEN $ ELSE a END", "a")
            )
        },
    },
    Shape {
        name: "functions",
        runs: 98,
        refused: 101,
        of_size: |n| format!("SELECT {} FROM t", nest(n, "abs($)", "a")),
    },
    Shape {
        name: "types",
        runs: 60,
        refused: 1000,
        of_size: |n| format!("SELECT CAST(NULL AS {}) FROM t", nest(n, "$[]", "INT")),
    },
];

#[test]
fn a_deep_statement_runs_or_is_refused() {
    for partitions in [1, 2] {
        on_small_stacks(partitions, async |session| {
            for shape in SHAPES {
                // The largest of each shape that is optimized on the caller's own stack is among
                // these.
                for size in [8, 15, 22, 44, shape.runs] {
                    if size <= shape.runs {
                        let outcome = session.try_run(&(shape.of_size)(size)).await;
                        assert!(outcome.is_ok(), "{} of {size}: {outcome:?}", shape.name);
                    }
                }
            }
        });
    }
    on_small_stacks(2, async |session| {
        for shape in SHAPES {
            let outcome = session.try_run(&(shape.of_size)(shape.refused)).await;
            assert_mentions(outcome.expect_err(shape.name), &["the statement "]);
        }
    });
}

#[test]
fn views_may_lie_32_deep() {
    on_small_stacks(2, async |session| {
        session.run("CREATE VIEW v1 AS SELECT a FROM t").await;
        for level in 2..=32 {
            let below = level - 1;
            session
                .run(&format!(
                    "CREATE VIEW v{level} AS SELECT a + 1 AS a FROM v{below} WHERE a > 0"
                ))
                .await;
        }
        assert_eq!(session.one("SELECT sum(a) FROM v32").await, "65");
        assert_eq!(session.run("DESCRIBE v32").await.len(), 1);
        assert_mentions(
            session.error("CREATE VIEW v33 AS SELECT a FROM v32").await,
            &["32 views deep"],
        );
    });
}

#[test]
fn a_deep_query_works_in_every_kind_of_statement() {
    on_small_stacks(2, async |session| {
        let sum = format!("a{}", " + a".repeat(199));
        let query = format!("SELECT {sum} AS b FROM t");
        session
            .run(&format!("CREATE TABLE u AS {query}; INSERT INTO u {query}"))
            .await;
        assert_eq!(session.one("SELECT sum(b) FROM u").await, "1200");
        assert_eq!(
            session
                .one(&format!(
                    "PREPARE p(BIGINT) AS {query} WHERE a = $1; EXECUTE p(2)"
                ))
                .await,
            "400"
        );
        assert_mentions(
            session.one(&format!("EXPLAIN {query}")).await,
            &["TableScan: t", "ProjectionExec"],
        );

        let frame = session
            .mct
            .sql(&format!("{query} ORDER BY b DESC"))
            .await
            .unwrap();
        assert_eq!(
            lines(&frame.clone().collect().await.unwrap()),
            ["400", "200"]
        );
        let filtered = frame.filter(col("b").lt(lit(300))).unwrap();
        assert_eq!(lines(&filtered.collect().await.unwrap()), ["200"]);

        let ones = format!("1{}", " + 1".repeat(4000));
        session
            .run("CREATE TABLE parts (a INT) PARTITIONED BY (p INT)")
            .await;
        for sql in [
            format!("INSERT INTO parts PARTITION (p = {ones}) VALUES (1)"),
            format!("CALL system.expire_snapshots(table => {ones})"),
            format!("EXECUTE p({ones})"),
            format!("CREATE VIEW w AS SELECT {ones}"),
        ] {
            assert_mentions(session.error(&sql).await, &["stack_bytes"]);
        }
        assert_mentions(
            session.error("SET mct.stack_bytes = 99999999").await,
            &["the application"],
        );
    });
}
