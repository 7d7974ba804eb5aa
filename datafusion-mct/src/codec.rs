//! Lets `datafusion-proto` encode plans that have our tables in them.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use mct_common::host::Host;
use mct_planner::guards::ForgetConstantsExec;
use mct_scan::dataset::Environment;
use mct_storage::Variables;
use mct_table::codec::{self, Expressions, Receiver};
use mct_table::provider::ManifestTable;
use parking_lot::Mutex;

/// Stands for the one physical node that the planner adds, which has no fields.
const FORGET_CONSTANTS: &[u8] = b"forget constants";

/// A logical and a physical codec for `datafusion-proto`, for plans that read or write a [`ManifestTable`].
///
/// Both ends must run the same release. No credential is encoded: the receiver uses its own session's stores, and
/// reads whatever location a plan names, so decode only plans that you trust. The partitions of a decoded scan
/// have fixed shares of the files, so each may run in a process of its own.
#[derive(Debug, Clone)]
pub struct ManifestTableCodec {
    receiver: Receiver,
    variables: Option<Variables>,
    /// That of the last plan, so that connections to stores outlive a query.
    env: Arc<Mutex<Option<Arc<Environment>>>>,
}

impl Default for ManifestTableCodec {
    fn default() -> Self {
        Self {
            receiver: Receiver::Anywhere,
            variables: None,
            env: Arc::default(),
        }
    }
}

impl ManifestTableCodec {
    /// A codec that configures unregistered stores from the process's environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Configures those stores from these variables instead.
    #[must_use]
    pub fn with_store_variables(
        self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        Self {
            variables: Some(Variables(variables.into_iter().collect())),
            env: Arc::default(),
            ..self
        }
    }

    fn env(&self, context: &TaskContext) -> Arc<Environment> {
        let runtime = context.runtime_env();
        let mut last = self.env.lock();
        match &*last {
            Some(env)
                if self.receiver == Receiver::OneProcess || Arc::ptr_eq(&env.runtime, &runtime) =>
            {
                Arc::clone(env)
            }
            _ => {
                let variables = self.variables.clone().unwrap_or_else(Variables::of_process);
                Arc::clone(last.insert(Environment::new(Host::default(), runtime, variables)))
            }
        }
    }
}

/// The codec between a coordinator and its workers, each of which runs all the partitions of its task.
#[cfg(feature = "distributed")]
pub(crate) fn for_workers(env: Arc<Environment>) -> ManifestTableCodec {
    ManifestTableCodec {
        receiver: Receiver::OneProcess,
        variables: None,
        env: Arc::new(Mutex::new(Some(env))),
    }
}

impl PhysicalExtensionCodec for ManifestTableCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<ForgetConstantsExec>() {
            out.extend(FORGET_CONSTANTS);
            return Ok(());
        }
        Ok(codec::encode_node(
            &node,
            self.receiver,
            Expressions {
                codec: self,
                converter,
            },
            out,
        )?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let (FORGET_CONSTANTS, [input]) = (bytes, inputs) {
            return Ok(ForgetConstantsExec::over(Arc::clone(input)));
        }
        let expressions = Expressions {
            codec: self,
            converter,
        };
        Ok(codec::decode_node(
            bytes,
            inputs,
            &self.env(context),
            expressions,
            context,
        )?)
    }
}

impl LogicalExtensionCodec for ManifestTableCodec {
    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match table.downcast_ref::<ManifestTable>() {
            Some(ours) => Ok(codec::encode_table(ours, out)?),
            None => not_impl_err!("{name} is not a ManifestTable"),
        }
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        _: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(codec::decode_table(bytes, &self.env(context))?)
    }

    fn try_encode(&self, node: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("{} is no node of datafusion-mct", node.node.name())
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("datafusion-mct has no logical node")
    }
}
