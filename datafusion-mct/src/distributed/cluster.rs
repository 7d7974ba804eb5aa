//! Finds the live workers, and sends them the parts of a plan that can travel.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    ReplaceChildrenOptions,
};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExt, GetWorkerInfoRequest, SessionStateBuilderExt, WorkerResolver,
};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use mct_common::error::{bail, quoted};
use mct_common::settings::Spreading;
use mct_planner::{Distributor, set_distributor};
use mct_scan::dataset::Environment;
use parking_lot::Mutex;
use url::Url;

use super::channels::{Channels, Security, is_refusal, name_of};
use super::shares::{desired_tasks, scale_up, scan_in};
use super::worker::worker_session;
use crate::codec::{self, ManifestTableCodec};

type Plan = Arc<dyn ExecutionPlan>;

/// A worker that takes longer than this to say who it is counts as lost.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The workers that queries are spread over, for
/// [`MctBuilder::cluster`](crate::MctBuilder::cluster).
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

    /// Makes a session's guarded plans go to these workers. It changes none of DataFusion's
    /// settings.
    pub(crate) fn add_to(
        self,
        config: &mut SessionConfig,
        env: &Arc<Environment>,
    ) -> crate::Result<()> {
        let workers = self.urls()?;
        let live = LiveWorkers(Arc::new(Mutex::new(workers.clone())));
        let channels = Channels::for_coordinator(self.security);
        let codec = codec::for_workers(Arc::clone(env));

        // This builder is never built. It is the only way to get the library's planner.
        let mut builder = SessionStateBuilder::new()
            .with_config(config.clone())
            .with_query_planner(Arc::new(GivenPlan))
            .with_distributed_planner()
            .with_distributed_worker_resolver(live.clone())
            .with_distributed_channel_resolver(channels.clone())
            .with_distributed_user_codec(codec.clone())
            .with_distributed_desired_task_count_handler(desired_tasks)
            .with_distributed_scale_up_leaf_node_handler(scale_up);
        let Some(stager) = builder.query_planner().take() else {
            bail!(Internal, "the distributed planner is missing");
        };
        let worker_like =
            worker_session(SessionStateBuilder::new_with_default_features())?.task_ctx();
        let coordinator = Coordinator {
            stager,
            workers,
            live,
            channels,
            codec,
            worker_like,
            env: Arc::clone(env),
        };

        // The library changes how subqueries are planned. Our planner does that for guarded plans
        // only.
        let optimizer = config.options().optimizer.clone();
        *config = builder.config().take().unwrap_or_default();
        config.options_mut().optimizer = optimizer;
        config.set_extension(Arc::new(Spreading));
        set_distributor(config, Arc::new(coordinator));
        Ok(())
    }

    fn urls(&self) -> crate::Result<Vec<Url>> {
        let scheme = match self.security.authority {
            Some(_) => "https",
            None => "http",
        };
        let mut urls = Vec::new();
        for address in self.workers.iter().unique() {
            match Url::parse(&format!("{scheme}://{address}")) {
                Ok(url)
                    if url.path() == "/" && url.username().is_empty() && address.contains(':') =>
                {
                    urls.push(url)
                }
                _ => bail!(
                    Invalid,
                    "a worker's address is HOST:PORT, not {}",
                    quoted(address)
                ),
            }
        }
        if urls.is_empty() {
            bail!(Invalid, "a cluster needs at least one worker");
        }
        Ok(urls)
    }
}

/// The workers that answered when they were last asked.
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
struct GivenPlan;

#[async_trait]
impl QueryPlanner for GivenPlan {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(GIVEN.get())
    }
}

/// Divides a session's guarded plans among the workers.
#[derive(Debug)]
struct Coordinator {
    /// Cuts a physical plan into stages.
    stager: Arc<dyn QueryPlanner + Send + Sync>,
    workers: Vec<Url>,
    live: LiveWorkers,
    channels: Channels,
    codec: ManifestTableCodec,
    /// Knows the functions that a worker does, and not the application's.
    worker_like: Arc<TaskContext>,
    env: Arc<Environment>,
}

/// Whether a plan has a scan that several workers could share.
fn is_worth_spreading(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(scan_in(node).is_some_and(|source| source.scan.divisibility() > 1)))
}

#[async_trait]
impl Distributor for Coordinator {
    async fn create_physical_plan(
        &self,
        local: &(dyn QueryPlanner + Send + Sync),
        logical: &LogicalPlan,
        session: &SessionState,
    ) -> Result<Plan> {
        let mut session = Cow::Borrowed(session);
        // With one partition, DataFusion would plan no exchange between the workers.
        if session.config().target_partitions() == 1 {
            session
                .to_mut()
                .config_mut()
                .options_mut()
                .execution
                .target_partitions = 2;
        }
        let plan = local.create_physical_plan(logical, &*session).await?;
        if !is_worth_spreading(&plan)? {
            return Ok(plan);
        }
        self.find_live_workers().await?;
        self.spread(plan, logical, &*session).await
    }
}

/// What a part's parent needs, once the part's rows have come back from the workers as one stream.
enum Repartition {
    NotNeeded,
    Into(Partitioning),
    /// The parent counts on an order or on keys that can't be had again, so the part stays here.
    Impossible,
}

impl Repartition {
    fn after(plan: &Plan) -> Self {
        let is_unknown = |key: &Arc<dyn PhysicalExpr>| {
            key.exists(|part| Ok(part.is::<UnKnownColumn>()))
                .unwrap_or(true)
        };
        match plan.output_partitioning() {
            partitioning if partitioning.partition_count() == 1 => Self::NotNeeded,
            _ if plan.output_ordering().is_some() => Self::Impossible,
            Partitioning::Hash(keys, _) if keys.iter().any(is_unknown) => Self::Impossible,
            hash @ Partitioning::Hash(..) => Self::Into(hash.clone()),
            other => Self::Into(Partitioning::RoundRobinBatch(other.partition_count())),
        }
    }
}

impl Coordinator {
    /// A worker that can't be reached is left out. One that answers and refuses is an error.
    async fn find_live_workers(&self) -> crate::Result<()> {
        let answers = join_all(self.workers.iter().map(|worker| self.ask(worker))).await;
        let mut live = Vec::new();
        let mut lost = Vec::new();
        for (worker, answer) in self.workers.iter().zip(answers) {
            match answer {
                Ok(()) => live.push(worker.clone()),
                Err(error) if is_refusal(&error) => return Err(error),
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
        for error in lost {
            self.env.host.notice(format!("Running without {error}"));
        }
        *self.live.0.lock() = live;
        Ok(())
    }

    async fn ask(&self, worker: &Url) -> crate::Result<()> {
        let asking = async {
            let mut channel = self.channels.connect(worker).await?;
            channel.get_worker_info(GetWorkerInfoRequest {}).await?;
            Ok(())
        };
        match tokio::time::timeout(ANSWER_TIMEOUT, asking).await {
            Ok(answer) => answer,
            Err(_) => bail!(Storage, "the worker {} doesn't answer", name_of(worker)),
        }
    }

    /// Whether a worker could decode a plan.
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
            let repartition = Repartition::after(&plan);
            let content = plan
                .downcast_ref::<AnalyzeExec>()
                .map_or(&plan, AnalyzeExec::input);
            if !matches!(repartition, Repartition::Impossible) && self.can_travel(content) {
                let staging = self.stager.create_physical_plan(logical, session);
                let staged = GIVEN.scope(Arc::clone(&plan), staging).await?;
                return match repartition {
                    Repartition::Into(partitioning) if !Arc::ptr_eq(&staged, &plan) => {
                        Ok(Arc::new(RepartitionExec::try_new(staged, partitioning)?) as Plan)
                    }
                    _ => Ok(staged),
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
