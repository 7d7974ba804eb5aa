//! The coordinator: finds the live workers, and sends them the parts of a plan that can travel.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    ReplaceChildrenOptions,
};
use datafusion_distributed::{
    DistributedExt, GetWorkerInfoRequest, SessionStateBuilderExt, WorkerResolver,
};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use mct_common::error::{Error, bail, error, quoted};
use mct_common::settings::Spreading;
use mct_table::dataset::Environment;
use parking_lot::Mutex;
use url::Url;

use super::channels::{Channels, Security, name_of};
use super::shares::{desired_tasks, scale_up, scan_in};
use super::worker::worker_session;
use crate::codec::{self, ManifestTableCodec};

type Plan = Arc<dyn ExecutionPlan>;
type AnyPlanner = Arc<dyn QueryPlanner + Send + Sync>;

/// The workers that queries are spread over, for [`MctBuilder::cluster`](crate::MctBuilder::cluster).
#[derive(Debug, Clone)]
#[must_use]
pub struct Cluster {
    workers: Vec<String>,
    security: Security,
}

impl Cluster {
    /// Workers by `host:port`. They must be able to reach each other at those addresses too.
    pub fn new(workers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            workers: workers.into_iter().map(Into::into).collect(),
            security: Security::default(),
        }
    }

    /// The secret that the workers were given.
    pub fn secret(mut self, secret: &str) -> Self {
        self.security.set_secret(secret);
        self
    }

    /// Connects with TLS, to workers whose certificates this authority signed. It is given in PEM.
    pub fn tls(mut self, authority: Vec<u8>) -> Self {
        self.security.authority = Some(authority);
        self
    }

    pub(crate) fn install(
        self,
        builder: SessionStateBuilder,
        local: AnyPlanner,
        env: &Arc<Environment>,
    ) -> crate::Result<(SessionStateBuilder, AnyPlanner)> {
        let scheme = if self.security.authority.is_some() {
            "https"
        } else {
            "http"
        };
        let parse = |address: &String| {
            let url = Url::parse(&format!("{scheme}://{address}"))
                .ok()
                .filter(|url| {
                    url.path() == "/" && url.username().is_empty() && address.contains(':')
                });
            url.ok_or_else(|| {
                error!(
                    Invalid,
                    "a worker's address is HOST:PORT, not {}",
                    quoted(address)
                )
            })
        };
        let workers: Vec<Url> = self.workers.iter().unique().map(parse).try_collect()?;
        if workers.is_empty() {
            bail!(Invalid, "a cluster needs at least one worker");
        }
        let (live, channels, codec) = (
            LiveWorkers(Arc::new(Mutex::new(workers.clone()))),
            Channels::new(self.security),
            codec::for_workers(Arc::clone(env)),
        );
        let mut builder = builder
            .with_query_planner(Arc::new(Given))
            .with_distributed_planner()
            .with_distributed_worker_resolver(live.clone())
            .with_distributed_channel_resolver(channels.clone())
            .with_distributed_user_codec(codec.clone())
            .with_distributed_desired_task_count_handler(desired_tasks)
            .with_distributed_scale_up_leaf_node_handler(scale_up);
        builder
            .config()
            .get_or_insert_default()
            .set_extension(Arc::new(Spreading));
        let stager = builder
            .query_planner()
            .take()
            .ok_or_else(|| error!(Internal, "the distributed planner is missing"))?;
        let worker_like =
            worker_session(SessionStateBuilder::new_with_default_features())?.task_ctx();
        Ok((
            builder,
            Arc::new(Coordinator {
                local,
                stager,
                workers,
                live,
                channels,
                codec,
                worker_like,
                env: Arc::clone(env),
            }),
        ))
    }
}

#[derive(Debug, Clone)]
struct LiveWorkers(Arc<Mutex<Vec<Url>>>);

impl WorkerResolver for LiveWorkers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.lock().clone())
    }
}

tokio::task_local! {
    static GIVEN: Plan;
}

/// The stager takes whole logical plans. This hands it a part of a physical one instead.
#[derive(Debug)]
struct Given;

#[async_trait]
impl QueryPlanner for Given {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(GIVEN.get())
    }
}

#[derive(Debug)]
struct Coordinator {
    local: AnyPlanner,
    stager: AnyPlanner,
    workers: Vec<Url>,
    live: LiveWorkers,
    channels: Channels,
    codec: ManifestTableCodec,
    /// Knows the functions that a worker does, and not the application's.
    worker_like: Arc<TaskContext>,
    env: Arc<Environment>,
}

fn is_worth_spreading(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(scan_in(node).is_some_and(|source| source.scan.divisibility() > 1)))
}

#[async_trait]
impl QueryPlanner for Coordinator {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        // With one partition, DataFusion would plan no exchange between the workers.
        let mut parallel = session
            .as_any()
            .downcast_ref::<SessionState>()
            .filter(|it| it.config().target_partitions() == 1)
            .cloned();
        parallel
            .iter_mut()
            .for_each(|state| state.config_mut().options_mut().execution.target_partitions = 2);
        let session = parallel.as_ref().map_or(session, |state| state);
        let plan = self.local.create_physical_plan(logical, session).await?;
        if !is_worth_spreading(&plan)? {
            return Ok(plan);
        }
        self.find_live_workers().await?;
        self.spread(plan, logical, session).await
    }
}

impl Coordinator {
    /// A worker that can't be reached is left out. One that answers and refuses is an error.
    async fn find_live_workers(&self) -> crate::Result<()> {
        let ask = async |worker: &Url| {
            let asking = async {
                Ok(self
                    .channels
                    .connect(worker)
                    .await?
                    .get_worker_info(GetWorkerInfoRequest {})
                    .await?)
            };
            let silent = |_| {
                Err(error!(
                    Storage,
                    "the worker {} doesn't answer",
                    name_of(worker)
                ))
            };
            tokio::time::timeout(Duration::from_secs(5), asking)
                .await
                .unwrap_or_else(silent)
                .map(drop)
        };
        let (mut live, mut lost) = (Vec::new(), Vec::<Error>::new());
        for (worker, answer) in self
            .workers
            .iter()
            .zip(join_all(self.workers.iter().map(ask)).await)
        {
            match answer {
                Ok(()) => live.push(worker.clone()),
                Err(error)
                    if ["secret", "version"]
                        .iter()
                        .any(|word| error.to_string().contains(word)) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    self.channels.forget(worker);
                    lost.push(error);
                }
            }
        }
        if live.is_empty() {
            bail!(
                Storage,
                "no worker can be reached: {}",
                lost.iter().join("; ")
            );
        }
        lost.iter()
            .for_each(|error| self.env.host.notice(format!("Running without {error}")));
        *self.live.0.lock() = live;
        Ok(())
    }

    fn can_travel(&self, plan: &Plan) -> bool {
        // DataFusion's encoding of `range` leaves out which of its columns are read.
        if plan
            .exists(|node| Ok(node.is::<LazyMemoryExec>()))
            .unwrap_or(true)
        {
            return false;
        }
        let encoded = physical_plan_to_bytes_with_extension_codec(Arc::clone(plan), &self.codec);
        encoded.is_ok_and(|bytes| {
            physical_plan_from_bytes_with_extension_codec(&bytes, &self.worker_like, &self.codec)
                .is_ok()
        })
    }

    /// Spreads the largest parts that can travel. Buffers, writes and recursion stay here.
    fn spread<'a>(
        &'a self,
        plan: Plan,
        logical: &'a LogicalPlan,
        session: &'a dyn Session,
    ) -> BoxFuture<'a, Result<Plan>> {
        let spreading = async move {
            if plan.is::<RecursiveQueryExec>() || !is_worth_spreading(&plan)? {
                return Ok(plan);
            }
            // Rows come back as one stream, so the partitioning that the parent counts on must be one that can be restored.
            let partitioning = match plan.output_partitioning() {
                partitioning if partitioning.partition_count() == 1 => Some(None),
                _ if plan.output_ordering().is_some() => None,
                Partitioning::Hash(keys, _)
                    if keys.iter().any(|key| {
                        key.exists(|inner| Ok(inner.is::<UnKnownColumn>()))
                            .unwrap_or(true)
                    }) =>
                {
                    None
                }
                hash @ Partitioning::Hash(..) => Some(Some(hash.clone())),
                other => Some(Some(Partitioning::RoundRobinBatch(other.partition_count()))),
            };
            let content = plan
                .downcast_ref::<AnalyzeExec>()
                .map_or(&plan, AnalyzeExec::input);
            if let Some(partitioning) = partitioning.filter(|_| self.can_travel(content)) {
                let staged = GIVEN
                    .scope(
                        Arc::clone(&plan),
                        self.stager.create_physical_plan(logical, session),
                    )
                    .await?;
                return match partitioning.filter(|_| !Arc::ptr_eq(&staged, &plan)) {
                    Some(partitioning) => {
                        Ok(Arc::new(RepartitionExec::try_new(staged, partitioning)?) as Plan)
                    }
                    None => Ok(staged),
                };
            }
            let mut children = Vec::new();
            for child in plan.children() {
                children.push(self.spread(Arc::clone(child), logical, session).await?);
            }
            plan.replace_children(
                children,
                ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
            )
        };
        spreading.boxed()
    }
}
