//! SET and USE.

use mct_common::error::{Result, bail, error, quoted};
use mct_common::name::SchemaName;
use mct_common::properties::{Properties, keys};
use mct_common::secrets::{is_secret, refuse};
use mct_common::settings::Settings;

use super::{Output, Runner};
use crate::rows::Rows;

const OTHER_ENGINES: [&str; 6] = ["odps.", "hive.", "mapred.", "mapreduce.", "tez.", "spark."];

/// Other engines' settings that change results, with the values under which they don't.
const CHANGE_RESULTS: [(&str, &[&str]); 37] = [
    (
        "hive.exec.default.partition.name",
        &["__hive_default_partition__"],
    ),
    ("hive.support.quoted.identifiers", &["column"]),
    ("hive.variable.substitute", &["true"]),
    ("hive.default.nulls.last", &["true"]),
    ("hive.default.fileformat", &["parquet"]),
    ("hive.local.time.zone", &["utc"]),
    ("hive.lazysimple.extended_boolean_literal", &["true"]),
    ("hive.mapred.supports.subdirectories", &["true"]),
    ("hive.parquet.timestamp.skip.conversion", &["true"]),
    ("hive.exec.dynamic.partition", &["true"]),
    ("mapred.input.dir.recursive", &["true"]),
    (
        "mapreduce.input.fileinputformat.input.dir.recursive",
        &["true"],
    ),
    ("odps.sql.timezone", &["utc", "etc/utc", "etc/gmt"]),
    ("odps.sql.text.option.bad.row.skipping", &["rigid"]),
    ("hive.exec.orc.skip.corrupt.data", &["false"]),
    ("hive.parquet.date.proleptic.gregorian.default", &["true"]),
    ("hive.serialization.decode.binary.as.base64", &["true"]),
    ("mapred.input.pathfilter.class", &[]),
    ("mapreduce.input.pathfilter.class", &[]),
    ("mapred.linerecordreader.maxlength", &["2147483647"]),
    (
        "mapreduce.input.linerecordreader.line.maxlength",
        &["2147483647"],
    ),
    ("odps.sql.unstructured.file.pattern.black.list", &[]),
    ("odps.sql.unstructured.file.pattern.white.list", &[]),
    ("spark.hadoop.textinputformat.record.delimiter", &[]),
    ("spark.hadoop.orc.force.positional.evolution", &["false"]),
    ("spark.hadoop.parquet.column.index.access", &["false"]),
    ("spark.sql.casesensitive", &["false"]),
    ("spark.sql.files.ignorecorruptfiles", &["false"]),
    (
        "spark.sql.parquet.datetimerebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.parquet.int96rebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.legacy.parquet.datetimerebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.legacy.parquet.int96rebasemodeinread",
        &["corrected", "exception"],
    ),
    ("spark.sql.parquet.fieldid.read.enabled", &["false"]),
    ("spark.sql.parquet.int96timestampconversion", &["false"]),
    ("odps.default.schema", &[]),
    ("spark.sql.session.timezone", &["utc"]),
    ("spark.sql.sources.partitionoverwritemode", &["dynamic"]),
];

impl Runner {
    pub(super) async fn set(
        &self,
        key: String,
        value: Option<String>,
        text: &str,
    ) -> Result<Output> {
        let (lower, variable) = (
            key.to_lowercase(),
            key.strip_prefix("hivevar:")
                .or(key.strip_prefix("hiveconf:")),
        );
        let Some(value) = value else {
            let option = self
                .state()?
                .config_options()
                .entries()
                .into_iter()
                .find(|entry| entry.key == lower)
                .and_then(|entry| entry.value);
            let found = [self
                .variables
                .lock()
                .get(variable.unwrap_or(&key))
                .cloned()
                .or(option)];
            return self.rows(
                Rows::of(&found)
                    .text("name", |_| key.clone())
                    .text("value", Clone::clone)
                    .finish()?,
            );
        };
        if variable.is_none() {
            let unquoted = ['\'', '"']
                .iter()
                .find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote))
                .unwrap_or(&value);
            if !self.set_known(&lower, unquoted)? {
                return self.query_or_insert(text).await;
            }
        }
        self.variables
            .lock()
            .insert(variable.unwrap_or(&key).into(), value);
        Ok(Output::Done)
    }

    /// Returns false for a setting that is DataFusion's to judge.
    fn set_known(&self, key: &str, value: &str) -> Result<bool> {
        let mut given = Properties::default();
        given.set(key, value);
        let state = self.session.state_ref();
        let mut state = state.write();
        let options = state.config_mut().options_mut();
        let settings = options.extensions.get_mut::<Settings>().ok_or_else(|| {
            error!(
                Invalid,
                "the session's settings were replaced after Mct was installed"
            )
        })?;
        match key {
            "odps.job.workers.limit" => {
                options.execution.target_partitions = given
                    .number(&[key], 1..=1_000_000)?
                    .map_or(1, |limit| self.parallelism.min(limit as usize));
            }
            "hive.optimize.cte.materialize.threshold" => {
                let number: i64 = value.parse().map_err(|_| {
                    error!(
                        Invalid,
                        "{key} must be a whole number, or -1 for never, not {}",
                        quoted(value)
                    )
                })?;
                settings.cte_threshold = Some(usize::try_from(number).unwrap_or(usize::MAX));
            }
            "hive.optimize.cte.materialize.full.aggregate.only" => {
                settings.cte_aggregate_only = given.flag(key)?
            }
            keys::MISMATCH_MODE => {
                settings.mismatch_mode = given
                    .choice(&[key], &[("error", "error"), ("truncate", "truncate")])?
                    .map(Into::into)
            }
            _ if CHANGE_RESULTS.iter().any(|(name, harmless)| {
                *name == key && !harmless.contains(&value.to_lowercase().as_str())
            }) =>
            {
                bail!(
                    Invalid,
                    "{key} = {} would change results, and is not supported",
                    quoted(value)
                );
            }
            _ if OTHER_ENGINES.iter().any(|prefix| key.starts_with(prefix)) => {
                drop(state);
                self.notice(format!(
                    "{key} only tunes another engine, and has no effect here"
                ));
            }
            _ if is_secret(key, value) => return refuse(format!("the setting {}", quoted(key))),
            _ if key.starts_with("datafusion.")
                || key.starts_with("mct.")
                || !key.contains('.')
                || options.entries().iter().any(|entry| entry.key == key) =>
            {
                return Ok(false);
            }
            _ => bail!(
                Invalid,
                "unknown setting {}. A table's properties are set with ALTER TABLE, and a variable with SET hivevar:NAME=VALUE",
                quoted(key)
            ),
        }
        Ok(true)
    }

    pub(super) async fn use_schema(&self, project: Option<String>, schema: String) -> Result<()> {
        let mut name = SchemaName::resolve(project.as_deref(), &schema, &self.current());
        let all = self.catalog.schema_names().await?;
        // MaxCompute's users write USE with a project alone.
        if project.is_none()
            && !all.contains(&name)
            && let Some(only) = all
                .iter()
                .filter(|known| known.project == schema)
                .min_by_key(|known| known.schema != "public")
        {
            name = only.clone();
        }
        self.catalog.schema(&name).await?;
        let state = self.session.state_ref();
        let mut state = state.write();
        let current = &mut state.config_mut().options_mut().catalog;
        (current.default_catalog, current.default_schema) = (name.project, name.schema);
        Ok(())
    }
}
