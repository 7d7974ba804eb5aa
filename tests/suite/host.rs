//! The planner as a guest: it leaves the application's queries alone, and keeps what the
//! application adds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session as AnySession;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, Volatility, create_udf};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{CsvReadOptions, SessionConfig, SessionContext};
use datafusion_mct::{Cluster, Worker, install_planner, with_planner};

use crate::support::{Place, Session, assert_mentions, lines};

/// How often each of the application's parts has been called.
#[derive(Debug, Default)]
struct Calls {
    analyzer: AtomicUsize,
    optimizer: AtomicUsize,
    physical: AtomicUsize,
    planner: AtomicUsize,
}

/// The application's planner and rules, which only count.
#[derive(Debug, Clone)]
struct Counter {
    calls: Arc<Calls>,
    inner: Arc<dyn QueryPlanner + Send + Sync>,
}

impl Counter {
    /// Adds them as an application does. Its planner hands on to `inner`.
    fn add_to(context: &SessionContext, inner: Arc<dyn QueryPlanner + Send + Sync>) -> Self {
        let counter = Self {
            calls: Arc::default(),
            inner,
        };
        let state = SessionStateBuilder::new_from_existing(context.state())
            .with_analyzer_rule(Arc::new(counter.clone()))
            .with_optimizer_rule(Arc::new(counter.clone()))
            .with_physical_optimizer_rule(Arc::new(counter.clone()))
            .with_query_planner(Arc::new(counter.clone()))
            .build();
        *context.state_ref().write() = state;
        counter
    }

    #[track_caller]
    fn assert_one_query_was_planned(&self) {
        let take = |calls: &AtomicUsize| calls.swap(0, Ordering::Relaxed);
        assert_eq!(take(&self.calls.planner), 1);
        assert_eq!(take(&self.calls.analyzer), 1);
        assert_eq!(take(&self.calls.physical), 1);
        assert!(take(&self.calls.optimizer) > 0);
    }
}

impl AnalyzerRule for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.calls.analyzer.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }
}

impl OptimizerRule for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        self.calls.optimizer.fetch_add(1, Ordering::Relaxed);
        Ok(Transformed::no(plan))
    }
}

impl PhysicalOptimizerRule for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.calls.physical.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }
}

#[async_trait]
impl QueryPlanner for Counter {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn AnySession,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.calls.planner.fetch_add(1, Ordering::Relaxed);
        self.inner.create_physical_plan(plan, session).await
    }
}

fn planner_of(context: &SessionContext) -> Arc<dyn QueryPlanner + Send + Sync> {
    Arc::clone(context.state().query_planner())
}

async fn run(context: &SessionContext, sql: &str) -> Vec<String> {
    let outcome = async { context.sql(sql).await?.collect().await }.await;
    lines(&outcome.unwrap_or_else(|error| panic!("{sql}\n{error}")))
}

async fn sorted(context: &SessionContext, sql: &str) -> Vec<String> {
    let mut rows = run(context, sql).await;
    rows.sort();
    rows
}

fn add_own_length(context: &SessionContext) {
    let always_seven = Arc::new(|_: &_| Ok(ScalarValue::Int64(Some(7)).into()));
    let text = vec![DataType::Utf8];
    context.register_udf(create_udf(
        "length",
        text,
        DataType::Int64,
        Volatility::Immutable,
        always_seven,
    ));
}

const ROWS: &str = "SELECT column1 AS n, CAST(column2 AS DECIMAL(38,18)) AS price
    FROM (VALUES (1, '129.99'), (1, '5'), (2, '5'), (NULL, '7'))";

/// A session with the table `mine`.
async fn application() -> SessionContext {
    let config = SessionConfig::new()
        .with_batch_size(77)
        .with_target_partitions(3);
    let context = SessionContext::new_with_config(config);
    run(&context, &format!("CREATE TABLE mine AS {ROWS}")).await;
    context
}

/// Installs the library, and makes the table `stored` with the same rows.
async fn install(place: &Place, context: &SessionContext) -> Session {
    let session = Session::open(place.builder(), context.clone(), &place.root).await;
    session.run(&format!("CREATE TABLE stored AS {ROWS}")).await;
    session
}

/// Queries of the table `$T` that stock DataFusion gets wrong, and their right answers.
const GUARDED: [(&str, &str); 7] = [
    ("SELECT count(*) FROM $T WHERE price = 129.99", "1"),
    (
        "SELECT count(*) FROM (SELECT n FROM $T EXCEPT ALL SELECT 1)",
        "3",
    ),
    (
        "SELECT count(*) FROM $T WHERE (n + 5 IN (SELECT n FROM $T)) IS NULL",
        "4",
    ),
    (
        "SELECT count(*) FROM $T WHERE -(n * CAST('NaN' AS DOUBLE)) > 0",
        "3",
    ),
    (
        "SELECT count(*) FROM (SELECT count(*) c FROM $T) WHERE c = 1 AND c = 2",
        "0",
    ),
    (
        "SELECT DISTINCT date_trunc('year', arrow_cast('9999-12-31', 'Timestamp(Microsecond, None)')) FROM $T",
        "9999-01-01 00:00:00",
    ),
    // The optimizer removes this scan in its first pass.
    (
        "SELECT count(*) FROM (SELECT n * 1.0 AS x FROM $T WHERE false UNION ALL SELECT * FROM (VALUES (0.5), (-CAST('NaN' AS DOUBLE)))) WHERE x < 0.0",
        "0",
    ),
];

async fn assert_guarded(context: &SessionContext, table: &str) {
    for (sql, answer) in GUARDED {
        assert_eq!(
            run(context, &sql.replace("$T", table)).await,
            [answer],
            "{sql}"
        );
    }
}

/// All that an application can see of its own queries and settings.
async fn observe(context: &SessionContext) -> Vec<String> {
    let others = [
        "SELECT arrow_typeof(now()), length('abc'), char_length('abc')",
        "SELECT a.n, b.price FROM mine a JOIN mine b ON a.n = b.n",
        "SELECT n FROM mine WHERE n NOT IN (SELECT n + 1 FROM mine WHERE n > 0)",
        "SELECT (SELECT max(n) FROM mine), named_struct('a', n)['a'] FROM mine",
        "WITH c AS (SELECT n, count(*) k FROM mine GROUP BY n) SELECT * FROM c a, c b",
    ];
    let mut seen = Vec::new();
    for sql in GUARDED.map(|(sql, _)| sql).into_iter().chain(others) {
        let sql = sql.replace("$T", "mine");
        for sql in [
            format!("EXPLAIN VERBOSE {sql}"),
            format!("EXPLAIN {sql}"),
            sql,
        ] {
            // The plan holds the time of day.
            if sql.starts_with("EXPLAIN") && sql.contains("now()") {
                continue;
            }
            let frame = context.sql(&sql).await.unwrap();
            seen.push(format!("{:?}", frame.schema()));
            match frame.collect().await {
                Ok(batches) => {
                    let mut rows = lines(&batches);
                    rows.sort();
                    seen.extend(rows);
                }
                Err(error) => seen.push(error.strip_backtrace()),
            }
        }
    }
    let state = context.state();
    let settings = state.config_options().entries().into_iter();
    let of_datafusion = settings.filter(|entry| entry.key.starts_with("datafusion."));
    seen.extend(of_datafusion.map(|entry| format!("{} = {:?}", entry.key, entry.value)));
    seen.push(state.session_id().into());
    seen
}

#[track_caller]
fn assert_same(before: &[String], after: &[String]) {
    for (before, after) in before.iter().zip(after) {
        assert_eq!(before, after);
    }
    assert_eq!(before.len(), after.len());
}

#[tokio::test]
async fn its_own_queries_do_not_change() {
    let place = Place::on_disk();
    let context = application().await;
    Counter::add_to(&context, planner_of(&context));
    add_own_length(&context);
    run(
        &context,
        "SET datafusion.catalog.create_default_catalog_and_schema = true",
    )
    .await;
    let before = observe(&context).await;
    let session = install(&place, &context).await;
    assert_same(&before, &observe(&context).await);

    assert_guarded(&context, "stored").await;
    for (sql, answer) in GUARDED {
        assert_eq!(session.one(&sql.replace("$T", "mine")).await, answer);
    }
    assert_same(&before, &observe(&context).await);
    let mut right_without_guards = Vec::new();
    for (sql, answer) in GUARDED {
        let frame = context.sql(&sql.replace("$T", "mine")).await.unwrap();
        if frame
            .collect()
            .await
            .is_ok_and(|rows| lines(&rows) == [answer])
        {
            right_without_guards.push(sql);
        }
    }
    assert!(right_without_guards.is_empty(), "{right_without_guards:#?}");
}

#[tokio::test]
async fn its_own_queries_do_not_go_to_a_cluster() {
    let place = Place::on_disk();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let cluster = Cluster::new([listener.local_addr().unwrap().to_string()]);
    let context = application().await;
    run(&context, "SET datafusion.execution.target_partitions = 1").await;
    let before = observe(&context).await;
    Session::open(
        place.builder().cluster(cluster),
        context.clone(),
        &place.root,
    )
    .await;
    assert_same(&before, &observe(&context).await);
    assert!(listener.accept().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn its_queries_of_stored_tables_do_go_to_a_cluster() {
    let place = Place::on_disk();
    let mut addresses = Vec::new();
    for _ in 0..2 {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        addresses.push(listener.local_addr().unwrap().to_string());
        let worker = Worker::new(Arc::default()).store_variables([]);
        tokio::spawn(worker.serve(listener));
    }
    for file in 0..6 {
        place.write(&format!("t/{file}"), file.to_string()).await;
    }
    let context = application().await;
    let builder = place.builder().cluster(Cluster::new(addresses));
    let session = Session::open(builder, context.clone(), &place.root).await;
    session
        .run("CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t'")
        .await;
    let sql = "SELECT sum(n) + (SELECT max(n) FROM t) FROM t";
    assert_eq!(run(&context, sql).await, ["20"]);
    let frame = context.sql(sql).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    assert_mentions(displayable(&*plan).indent(false), &["DistributedExec"]);
}

/// The order in which DataFusion registers functions again is random, so this takes many sessions.
#[tokio::test]
async fn every_name_keeps_its_function() {
    let place = Place::on_disk();
    for _ in 0..40 {
        let context = SessionContext::new();
        add_own_length(&context);
        context.state_ref().write().deregister_udaf("mean").unwrap();
        let before = context.state();
        place.builder().install(&context).await.unwrap();
        let after = context.state();
        for (name, function) in before.scalar_functions() {
            assert!(Arc::ptr_eq(function, &after.udf(name).unwrap()), "{name}");
        }
        assert!(after.udaf("avg").is_ok() && after.udaf("mean").is_err());
        for (name, function) in before.window_functions() {
            assert!(Arc::ptr_eq(function, &after.udwf(name).unwrap()), "{name}");
        }
        assert_eq!(
            after.higher_order_function_names(),
            before.higher_order_function_names()
        );
    }
}

#[tokio::test]
async fn prepared_statements_survive() {
    let place = Place::on_disk();
    let context = application().await;
    add_own_length(&context);
    run(
        &context,
        "PREPARE p(BIGINT) AS SELECT count(*) FROM mine WHERE n = $1",
    )
    .await;
    assert_mentions(install_planner(&context).unwrap_err(), &["prepared"]);
    let before = observe(&context).await;
    let session = install(&place, &context).await;
    assert_mentions(session.take_notices(), &["prepared", "without the guards"]);
    // Only our planner could keep the names of the analyzer rules out of EXPLAIN VERBOSE.
    let mut after = observe(&context).await;
    after.retain(|row| !(row.contains(" after mct_") && row.ends_with("SAME TEXT AS ABOVE")));
    assert_same(&before, &after);
    assert_eq!(run(&context, "EXECUTE p(1)").await, ["2"]);
    assert_eq!(session.one("EXECUTE p(2)").await, "1");
    assert_eq!(run(&context, "SELECT count(n) FROM stored").await, ["3"]);
    for (sql, answer) in GUARDED {
        assert_eq!(session.one(&sql.replace("$T", "stored")).await, answer);
    }
    assert_eq!(session.one("SELECT length('a')").await, "7");

    run(&context, "DEALLOCATE p").await;
    install_planner(&context).unwrap();
    run(&context, "PREPARE q AS SELECT 1").await;
    install_planner(&context).unwrap();
    assert_eq!(run(&context, "EXECUTE q").await, ["1"]);
}

#[tokio::test]
async fn its_planner_and_rules_are_called_whenever_they_were_added() {
    for order in ["before", "after, around ours", "after, in place of ours"] {
        let place = Place::on_disk();
        let context = application().await;
        let stock = planner_of(&context);
        let (counter, session) = if order == "before" {
            (
                Counter::add_to(&context, stock),
                install(&place, &context).await,
            )
        } else {
            let session = install(&place, &context).await;
            let inner = if order == "after, around ours" {
                planner_of(&context)
            } else {
                stock
            };
            (Counter::add_to(&context, inner), session)
        };
        for calls in [
            &counter.calls.planner,
            &counter.calls.analyzer,
            &counter.calls.physical,
        ] {
            calls.store(0, Ordering::Relaxed);
        }
        for table in ["mine", "stored"] {
            run(&context, &format!("SELECT n FROM {table}")).await;
            counter.assert_one_query_was_planned();
            for (sql, answer) in GUARDED {
                assert_eq!(
                    session.one(&sql.replace("$T", table)).await,
                    answer,
                    "{order}"
                );
                counter.assert_one_query_was_planned();
            }
        }
        let volatile =
            "WITH c AS (SELECT random() r FROM stored) SELECT count(*) FROM c JOIN c d USING (r)";
        assert_eq!(session.one(volatile).await, "4", "{order}");
    }
}

#[tokio::test]
async fn a_stored_table_is_guarded_wherever_a_query_has_it() {
    let place = Place::on_disk();
    let context = application().await;
    let session = install(&place, &context).await;
    session
        .run("CREATE VIEW ours AS SELECT * FROM stored")
        .await;
    let view = context.table("stored").await.unwrap().into_view();
    context.register_table("theirs", view).unwrap();
    assert_guarded(&context, "ours").await;
    assert_guarded(&context, "theirs").await;
    let in_subquery =
        "SELECT count(*) FROM mine WHERE price = 129.99 AND EXISTS (SELECT 1 FROM stored)";
    assert_eq!(run(&context, in_subquery).await, ["1"]);
    assert_eq!(
        run(
            &context,
            "INSERT INTO stored SELECT * FROM mine WHERE price = 129.99"
        )
        .await,
        ["1"]
    );

    run(
        &context,
        "PREPARE p(BIGINT) AS SELECT n FROM stored WHERE n = $1 EXCEPT ALL SELECT 1",
    )
    .await;
    assert_eq!(run(&context, "EXECUTE p(1)").await, ["1", "1"]);
}

#[tokio::test]
async fn a_function_that_is_replaced_in_a_plan_fits_the_rest_of_it() {
    let place = Place::on_disk();
    let context = application().await;
    let session = install(&place, &context).await;
    let frame = context
        .sql("SELECT arrow_typeof(now()) FROM stored LIMIT 1")
        .await
        .unwrap();
    let found = lines(&frame.collect().await.unwrap());
    assert!(found[0].starts_with("Timestamp(µs"), "{found:?}");

    session
        .run("CREATE TABLE times (micros TIMESTAMP, nanos TIMESTAMP(9))")
        .await;
    for (sql, answer) in [
        ("INSERT INTO times VALUES (now(), now())", "1"),
        ("INSERT INTO times SELECT now() a, now() b FROM stored", "4"),
        (
            "SELECT count(*) FROM times WHERE nanos <= now() AND micros <= now()",
            "5",
        ),
        (
            "SELECT count(DISTINCT t) FROM (SELECT now() t FROM stored UNION ALL SELECT now())",
            "1",
        ),
        (
            "SELECT count(*) FROM (SELECT now() t FROM stored) s WHERE EXISTS (SELECT 1 FROM times WHERE nanos <= s.t)",
            "4",
        ),
        (
            "SELECT count(*) FROM (SELECT date_trunc('day', now()), max(now()) FROM stored GROUP BY 1)",
            "1",
        ),
    ] {
        assert_eq!(run(&context, sql).await, [answer], "{sql}");
    }
}

/// Checks the CTEs of queries on a table of four rows.
async fn assert_shares_ctes(context: &SessionContext, table: &str) {
    let random = format!("SELECT random() r FROM {table}");
    let view = context
        .sql(&format!("SELECT * FROM ({random}) s"))
        .await
        .unwrap();
    context.deregister_table("v").unwrap();
    context.register_table("v", view.into_view()).unwrap();
    for (sql, answer) in [
        (
            "WITH c AS ($R) SELECT count(*) FROM c JOIN c d USING (r)",
            "4",
        ),
        (
            "WITH c AS ($R) SELECT count(*) FROM c WHERE r IN (SELECT r FROM c)",
            "4",
        ),
        (
            "WITH c AS ($R), d AS (SELECT r FROM c) SELECT count(DISTINCT r) FROM (SELECT r FROM d UNION ALL SELECT r FROM d)",
            "4",
        ),
        (
            "WITH c(x) AS ($R) SELECT count(*) FROM (SELECT x FROM c) a JOIN (SELECT x FROM c) b USING (x)",
            "4",
        ),
        (
            "SELECT count(DISTINCT r) FROM (SELECT r FROM ($R) s UNION ALL SELECT r FROM ($R) s)",
            "8",
        ),
        ("SELECT count(*) FROM v a JOIN v b USING (r)", "0"),
        (
            "SELECT count(DISTINCT r) FROM (SELECT r FROM v UNION ALL SELECT r FROM v)",
            "8",
        ),
        (
            "WITH c AS (SELECT r FROM v) SELECT count(*) FROM c JOIN c d USING (r)",
            "4",
        ),
    ] {
        let sql = sql.replace("$R", &random);
        assert_eq!(run(context, &sql).await, [answer], "{sql}");
    }
    let totals = format!(
        "WITH c AS (SELECT n, count(*) k FROM {table} GROUP BY n) SELECT a.k, b.k FROM c a JOIN c b ON a.n = b.n + 1"
    );
    assert_eq!(sorted(context, &totals).await, ["1 | 2"]);
    let explained = run(context, &format!("EXPLAIN {totals}")).await.join("\n");
    assert_eq!(explained.matches("shared_cte=c").count(), 2, "{explained}");
}

#[tokio::test]
async fn the_planner_alone_serves_any_table() {
    let place = Place::on_disk();
    place.write("a.csv", "1,129.99\n1,5\n2,5\n,7\n").await;
    let context = application().await;
    let schema = context.table_provider("mine").await.unwrap().schema();
    let mut nullable = Vec::new();
    for field in schema.fields() {
        nullable.push(field.as_ref().clone().with_nullable(true));
    }
    let schema = datafusion::arrow::datatypes::Schema::new(nullable);
    let options = CsvReadOptions::new().has_header(false).schema(&schema);
    let path = place.path("data/a.csv").display().to_string();
    context.register_csv("listed", path, options).await.unwrap();

    let built = SessionContext::new_with_state(with_planner(context.state()).unwrap());
    assert_shares_ctes(&built, "mine").await;
    install_planner(&context).unwrap();
    for table in ["mine", "listed"] {
        assert_guarded(&context, table).await;
        assert_shares_ctes(&context, table).await;
    }
}

#[tokio::test]
async fn the_planner_and_the_library_compose_in_either_order() {
    let rule_counts = |context: &SessionContext| {
        let state = context.state();
        [
            state.analyzer().rules.len(),
            state.optimizers().len(),
            state.physical_optimizers().len(),
        ]
    };
    for is_planner_first in [true, false] {
        let place = Place::on_disk();
        let context = application().await;
        if is_planner_first {
            install_planner(&context).unwrap();
        }
        let session = install(&place, &context).await;
        let counts = rule_counts(&context);
        if !is_planner_first {
            install_planner(&context).unwrap();
            install_planner(&context).unwrap();
        }
        assert_eq!(rule_counts(&context), counts);
        assert_guarded(&context, "mine").await;
        assert_shares_ctes(&context, "stored").await;
        let hinted =
            "EXPLAIN WITH c AS NOT MATERIALIZED (SELECT max(n) FROM stored) SELECT * FROM c a, c b";
        let explained = session.one(hinted).await;
        assert_eq!(
            explained.matches("AggregateExec: mode=Partial").count()
                + explained.matches("mode=Single").count(),
            2,
            "{explained}"
        );
    }
}

#[tokio::test]
async fn rows_have_the_schema_that_a_frame_shows_and_far_dates_survive_a_subquery() {
    let place = Place::on_disk();
    let context = SessionContext::new();
    let session = install(&place, &context).await;
    session
        .run("CREATE TABLE t (id INT, at TIMESTAMP); INSERT INTO t VALUES (1, NULL)")
        .await;
    let frame = context
        .sql("SELECT id, now() FROM t ORDER BY id")
        .await
        .unwrap();
    let shown = frame.schema().field(1).data_type().clone();
    assert_eq!(
        frame.collect().await.unwrap()[0].column(1).data_type(),
        &shown
    );

    let far = "SELECT coalesce(at, DATE '9999-12-31') FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.id = t.id)";
    assert_eq!(run(&context, far).await, ["9999-12-31 00:00:00"]);
}

#[tokio::test]
async fn a_deep_frame_takes_parameters_and_can_be_a_view() {
    let place = Place::on_disk();
    let context = SessionContext::new();
    let session = install(&place, &context).await;
    let conditions: String = (100..160).map(|n| format!(" AND value <> {n}")).collect();
    let frame = session
        .mct
        .sql(&format!(
            "SELECT value FROM range(5) WHERE value > $1{conditions}"
        ))
        .await
        .unwrap();
    assert_mentions(frame.logical_plan(), &["DeepPlan"]);
    let frame = frame
        .with_param_values(vec![ScalarValue::Int64(Some(3))])
        .unwrap();
    context.register_table("v", frame.into_view()).unwrap();
    assert_eq!(run(&context, "SELECT * FROM v").await, ["4"]);
}

#[tokio::test]
async fn a_shared_cte_of_several_extremes_has_no_dynamic_filter() {
    let place = Place::on_disk();
    let session = place.session().await;
    session
        .run("CREATE TABLE g AS SELECT -value AS a, 100 - value AS b FROM range(10)")
        .await;
    let query = "WITH c AS (SELECT min(a + 1), max(b) FROM g) SELECT * FROM c, c d";
    assert_eq!(session.one(query).await, "-8 | 100 | -8 | 100");
    let plan = session.one(&format!("EXPLAIN {query}")).await;
    assert_mentions(&plan, &["shared_cte=c", "table=datafusion.public.g"]);
    assert!(!plan.contains("DynamicFilter"), "{plan}");
}
