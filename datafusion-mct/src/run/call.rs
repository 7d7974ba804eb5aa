//! The maintenance procedures, with the names, arguments and results of Iceberg's.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use itertools::Itertools;
use mct_common::error::{Result, bail, error, nearest, quoted};
use mct_common::name::TableName;
use mct_common::predicates::is_pushable;
use mct_common::properties::Properties;
use mct_planner::query::{constant_at, tokenize};
use mct_table::dataset::Dataset;
use mct_table::maintenance::{
    self, Compaction, Expiry, ManifestRewrite, ORPHAN_AGE, SNAPSHOT_RETENTION,
};

use super::{Output, Runner};
use crate::catalog::instant;
use crate::rows::Rows;

/// Each procedure's parameters, in the order that positional arguments take.
const PROCEDURES: [(&str, &[&str]); 4] = [
    (
        "expire_snapshots",
        &["table", "older_than", "retain_last", "dry_run"],
    ),
    ("remove_orphan_files", &["table", "older_than", "dry_run"]),
    ("rewrite_manifests", &["table", "options", "dry_run"]),
    (
        "rewrite_data_files",
        &["table", "strategy", "sort_order", "options", "where"],
    ),
];
const OPTIONS: [&str; 3] = ["rewrite-all", "min-input-files", "target-file-size-bytes"];

struct Arguments {
    state: SessionState,
    now: DateTime<Utc>,
    given: HashMap<&'static str, ast::Expr>,
}

impl Arguments {
    fn evaluate(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        // Hive's users quote strings either way.
        if let ast::Expr::Identifier(ast::Ident {
            value,
            quote_style: Some('"'),
            ..
        }) = expr
        {
            return Ok(value.as_str().into());
        }
        let mut expr = expr.clone();
        mct_planner::query::widen_literal(&mut expr);
        constant_at(
            self.state
                .create_logical_expr(&expr.to_string(), &DFSchema::empty())?,
            self.now,
        )
    }

    fn value(&self, name: &str) -> Result<Option<ScalarValue>> {
        let value = self
            .given
            .get(name)
            .map(|expr| self.evaluate(expr))
            .transpose()
            .map_err(|error| error.about(name).without_position())?;
        Ok(value.filter(|value| !value.is_null()))
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.value(name)?.map(|value| value.to_string()))
    }

    fn older_than(&self, default_age: TimeDelta) -> Result<DateTime<Utc>> {
        self.value("older_than")?
            .map_or(Ok(self.now - default_age), |value| {
                instant(&value).map_err(|error| error.about("older_than"))
            })
    }

    /// The options and the plain arguments, as one set to be checked alike.
    fn settings(&self) -> Result<Properties> {
        let mut settings = Properties::default();
        for name in ["retain_last", "dry_run", "strategy"] {
            self.text(name)?
                .into_iter()
                .for_each(|value| settings.set(name, value));
        }
        let Some(options) = self.given.get("options") else {
            return Ok(settings);
        };
        let items = match options {
            ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("map") => {
                arguments_of(call)?
            }
            _ => Vec::from([(None, options)]),
        };
        if items.len() % 2 == 1 {
            bail!(
                Invalid,
                "options takes names and values in turn: map('rewrite-all', 'true')"
            );
        }
        for ((_, key), (_, value)) in items.into_iter().tuples() {
            let key = self.evaluate(key)?.to_string();
            if !OPTIONS.contains(&key.as_str()) {
                bail!(
                    Invalid,
                    "unknown option {}. The options are {}",
                    quoted(key),
                    OPTIONS.join(", ")
                );
            }
            settings.set(key, self.evaluate(value)?.to_string());
        }
        Ok(settings)
    }
}

fn arguments_of(call: &ast::Function) -> Result<Vec<(Option<String>, &ast::Expr)>> {
    let FunctionArguments::List(list) = &call.args else {
        return Ok(Vec::new());
    };
    let argument = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) => Ok((None, value)),
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Ok((Some(name.value.to_lowercase()), value)),
        other => bail!(Invalid, "{other} is not an argument. Write name => value"),
    };
    list.args.iter().map(argument).collect()
}

impl Runner {
    pub(super) async fn call(&self, text: &str) -> Result<Output> {
        let state = self.state()?;
        let call = match tokenize(text, &state)?.parse(&state)? {
            Statement::Statement(statement) => {
                if let ast::Statement::Call(call) = *statement {
                    Some(call)
                } else {
                    None
                }
            }
            _ => None,
        };
        let call = call.ok_or_else(|| error!(Invalid, "expected a procedure after CALL"))?;
        let parts = call
            .name
            .0
            .iter()
            .filter_map(|part| part.as_ident())
            .map(|part| part.value.to_lowercase())
            .collect_vec();
        let (mut current, written) = (self.current(), parts.last().cloned().unwrap_or_default());
        match &parts.iter().map(String::as_str).collect_vec()[..] {
            ["system", _] | ["catalog", "system", _] => {}
            [project, "system", _] => current.default_catalog = (*project).into(),
            _ => bail!(
                Invalid,
                "procedures are in the schema system: CALL system.{written}(table => '..')"
            ),
        }
        let Some(&(procedure, parameters)) = PROCEDURES.iter().find(|(name, _)| *name == written)
        else {
            bail!(
                Invalid,
                "unknown procedure {written}. Did you mean {}?",
                nearest(&written, PROCEDURES.map(|(name, _)| name)).unwrap_or_default()
            );
        };
        let mut given = HashMap::new();
        for (position, (name, value)) in arguments_of(&call)?.into_iter().enumerate() {
            let parameter = name.as_ref().map_or(parameters.get(position), |name| {
                parameters.iter().find(|parameter| *parameter == name)
            });
            if parameter.is_none_or(|parameter| given.insert(*parameter, value.clone()).is_some()) {
                bail!(
                    Invalid,
                    "{procedure} takes {}, each once, and not {}",
                    parameters.join(", "),
                    name.unwrap_or_else(|| "more".into())
                );
            }
        }
        let arguments = Arguments {
            state,
            now: self.catalog.warehouse.env.host.now(),
            given,
        };
        let table = arguments
            .text("table")?
            .ok_or_else(|| error!(Invalid, "{procedure} needs table => 'name'"))?;
        let dataset = self
            .catalog
            .dataset(&TableName::parse(&table, &current))
            .await?;
        self.procedure(procedure, &dataset, &arguments).await
    }

    async fn procedure(
        &self,
        procedure: &str,
        dataset: &Arc<Dataset>,
        arguments: &Arguments,
    ) -> Result<Output> {
        let (cache, settings) = (dataset.cached()?, arguments.settings()?);
        let number = |name| settings.number(&[name], 1..=i64::MAX as u64 / 8);
        let (dry_run, all) = (
            settings.flag("dry_run")?.unwrap_or(false),
            settings.flag("rewrite-all")?.unwrap_or(false),
        );
        let (min_inputs, target_bytes) = (
            number("min-input-files")?.unwrap_or(5) as usize,
            number("target-file-size-bytes")?,
        );
        let result = match procedure {
            "expire_snapshots" => {
                let retain_last = number("retain_last")?.unwrap_or(1) as usize;
                let expired = [maintenance::expire(
                    cache,
                    &Expiry {
                        older_than: arguments.older_than(SNAPSHOT_RETENTION)?,
                        retain_last,
                        dry_run,
                    },
                )
                .await?];
                if expired[0].lingering > 0 {
                    self.notice(format!(
                        "The files of {} expired snapshots stay until their grace period ends",
                        expired[0].lingering
                    ));
                }
                Rows::of(&expired)
                    .count("deleted_data_files_count", |it| it.copies)
                    .count("deleted_position_delete_files_count", |_| 0)
                    .count("deleted_equality_delete_files_count", |_| 0)
                    .count("deleted_manifest_files_count", |it| it.chunks)
                    .count("deleted_manifest_lists_count", |it| it.log_files)
                    .count("deleted_statistics_files_count", |_| 0)
                    .finish()
            }
            "remove_orphan_files" => {
                dataset.latest_or_create().await?;
                let orphans =
                    maintenance::remove_orphans(cache, arguments.older_than(ORPHAN_AGE)?, dry_run)
                        .await?;
                Rows::of(&orphans)
                    .text("orphan_file_location", Clone::clone)
                    .finish()
            }
            "rewrite_manifests" => {
                let rewrite = ManifestRewrite {
                    all,
                    min_inputs,
                    max_bytes: target_bytes.unwrap_or(64 << 20),
                    dry_run,
                };
                dataset.latest_or_create().await?;
                let counts = [maintenance::rewrite_manifests(&cache.manifest, &rewrite).await?];
                Rows::of(&counts)
                    .count("rewritten_manifests_count", |it| it.0 as u64)
                    .count("added_manifests_count", |it| it.1 as u64)
                    .finish()
            }
            _ => {
                let mut compaction = Compaction {
                    all,
                    min_inputs,
                    ..Compaction::new(dataset)
                };
                compaction.target_bytes = target_bytes.unwrap_or(compaction.target_bytes);
                let sorts =
                    settings.choice(&["strategy"], &[("binpack", false), ("sort", true)])?;
                match (
                    sorts,
                    arguments.text("sort_order")?.or(cache
                        .options
                        .compaction_order
                        .clone()
                        .filter(|_| sorts == Some(true))),
                ) {
                    (Some(true), None) => bail!(
                        Invalid,
                        "the sort strategy needs sort_order => 'a ASC, b DESC'"
                    ),
                    (Some(false), Some(_)) => {
                        bail!(Invalid, "sort_order goes with strategy => 'sort'")
                    }
                    (_, Some(order)) => {
                        compaction.order =
                            maintenance::parse_sort_order(&order, &dataset.definition)?
                    }
                    (_, None) => {}
                }
                if let Some(condition) = arguments.text("where")? {
                    add_condition(&mut compaction, dataset, &condition, &arguments.state)
                        .map_err(|error| error.about("where").without_position())?;
                }
                let done = [
                    maintenance::compact(dataset, &compaction, &self.session.task_ctx()).await?,
                ];
                Rows::of(&done)
                    .count("rewritten_data_files_count", |it| it.sources)
                    .count("added_data_files_count", |it| it.copies)
                    .count("rewritten_bytes_count", |it| it.source_bytes)
                    .count("failed_data_files_count", |it| it.unreadable.count)
                    .count("removed_delete_files_count", |_| 0)
                    .finish()
            }
        };
        self.rows(result?)
    }
}

fn add_condition(
    compaction: &mut Compaction,
    dataset: &Dataset,
    condition: &str,
    state: &SessionState,
) -> Result<()> {
    let schema = DFSchema::try_from(Arc::clone(&dataset.schema))?;
    for part in split_conjunction_owned(state.create_logical_expr(condition, &schema)?) {
        let predicate = state.create_physical_expr(part.clone(), &schema)?;
        if !is_pushable(&part)
            || predicate.data_type(&dataset.schema)?
                != datafusion::arrow::datatypes::DataType::Boolean
        {
            bail!(Invalid, "{part} is not a condition on the table's columns");
        }
        compaction.filter.add(predicate);
    }
    Ok(())
}
