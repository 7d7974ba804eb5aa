//! SET and USE.

use datafusion::execution::SessionState;
use mct_common::error::{Result, bail, error, quoted};
use mct_common::name::SchemaName;
use mct_common::properties::{Properties, keys};
use mct_common::secrets::{is_secret, refuse};
use mct_common::settings::Settings;
use mct_query::tokenize;

use super::other_engines::{is_of_other_engine, would_change_results};
use super::time_zone::{TIME_ZONE, names_time_zone};
use super::{Output, Runner};
use crate::rows::Rows;

/// The largest `odps.job.workers.limit` that is taken for a number of workers.
const MAX_WORKERS: u64 = 1_000_000;

/// Who a setting turned out to belong to.
#[derive(PartialEq)]
enum Owner {
    /// We have applied it, or found that it has no effect.
    Us,
    /// It is DataFusion's to apply or refuse.
    DataFusion,
}

/// The name of the variable that a key stands for, if it has a variable's prefix.
fn variable_in(key: &str) -> Option<&str> {
    key.strip_prefix("hivevar:")
        .or(key.strip_prefix("hiveconf:"))
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(value)
}

impl Runner {
    /// SET with no value.
    pub(super) fn show_setting(&self, state: &SessionState, key: &str) -> Result<Output> {
        let mut value = self
            .variables
            .lock()
            .get(variable_in(key).unwrap_or(key))
            .cloned();
        if value.is_none() {
            let lower = if names_time_zone(key) {
                TIME_ZONE.into()
            } else {
                key.to_lowercase()
            };
            let mut entries = state.config_options().entries().into_iter();
            value = entries
                .find(|entry| entry.key == lower)
                .and_then(|entry| entry.value);
        }
        let row = Rows::of(&[value])
            .text("name", |_| key.to_owned())
            .text("value", Clone::clone)
            .finish()?;
        self.rows(row)
    }

    /// A setting of ours is also a variable, as in Hive.
    ///
    /// A value is free text, so DataFusion's parser sees the statement only if the setting is its
    /// own.
    pub(super) async fn set(
        &self,
        state: SessionState,
        key: String,
        value: String,
        text: &str,
    ) -> Result<Output> {
        if names_time_zone(&key) {
            return self.set_time_zone(unquoted(&value)).await;
        }
        let variable = variable_in(&key);
        if variable.is_none()
            && self.apply_setting(&key.to_lowercase(), unquoted(&value))? == Owner::DataFusion
        {
            let parsed = tokenize(text, &state)?.parse(&state)?;
            return self.query(state, parsed).await;
        }
        self.variables
            .lock()
            .insert(variable.unwrap_or(&key).into(), value);
        Ok(Output::Done)
    }

    fn apply_setting(&self, key: &str, value: &str) -> Result<Owner> {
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
                    .number(&[key], 1..=MAX_WORKERS)?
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
            _ if would_change_results(key, value) => {
                bail!(
                    Invalid,
                    "{key} = {} would change results, and is not supported",
                    quoted(value)
                );
            }
            _ if is_of_other_engine(key) => {
                // The listener may use the session.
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
                return Ok(Owner::DataFusion);
            }
            _ => bail!(
                Invalid,
                "unknown setting {}. A table's properties are set with ALTER TABLE, and a variable with SET hivevar:NAME=VALUE",
                quoted(key)
            ),
        }
        Ok(Owner::Us)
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
        current.default_catalog = name.project;
        current.default_schema = name.schema;
        Ok(())
    }
}
