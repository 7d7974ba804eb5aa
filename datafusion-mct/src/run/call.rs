//! The maintenance procedures, with the names, arguments and results of Iceberg's.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use itertools::Itertools;
use mct_common::error::{Error, Result, bail, error, nearest, quoted};
use mct_common::name::TableName;
use mct_common::properties::Properties;
use mct_planner::query::{constant_at, tokenize};
use mct_table::definition::parse_sort_order;
use mct_table::provider::{
    CompactOptions, ExpireOptions, ManifestTable, RemoveOrphansOptions, RewriteManifestsOptions,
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

/// Leaves room for sums and multiples of a size.
const MAX_NUMBER: u64 = i64::MAX as u64 / 8;

/// The flags and numbers among a call's arguments and options.
struct Settings {
    dry_run: bool,
    rewrite_all: bool,
    min_input_files: Option<usize>,
    target_file_bytes: Option<u64>,
    retain_last: Option<usize>,
    /// Whether the strategy is `sort`, if one is given.
    sorts: Option<bool>,
}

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

    fn older_than(&self) -> Result<Option<DateTime<Utc>>> {
        let time = self.value("older_than")?.map(|value| instant(&value));
        time.transpose().map_err(|error| error.about("older_than"))
    }

    fn settings(&self) -> Result<Settings> {
        let given = self.as_properties()?;
        let number = |name| given.number(&[name], 1..=MAX_NUMBER);
        Ok(Settings {
            dry_run: given.flag("dry_run")?.unwrap_or(false),
            rewrite_all: given.flag("rewrite-all")?.unwrap_or(false),
            min_input_files: number("min-input-files")?.map(|files| files as usize),
            target_file_bytes: number("target-file-size-bytes")?,
            retain_last: number("retain_last")?.map(|snapshots| snapshots as usize),
            sorts: given.choice(&["strategy"], &[("binpack", false), ("sort", true)])?,
        })
    }

    /// The options and the plain arguments, as one set to be checked alike.
    fn as_properties(&self) -> Result<Properties> {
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
        let table = self
            .catalog
            .table(&TableName::parse(&table, &current))
            .await?;
        table.dataset().cached()?;
        let result = match procedure {
            "expire_snapshots" => self.expire_snapshots(&table, &arguments).await?,
            "remove_orphan_files" => remove_orphan_files(&table, &arguments).await?,
            "rewrite_manifests" => rewrite_manifests(&table, &arguments).await?,
            _ => rewrite_data_files(&table, &arguments).await?,
        };
        self.rows(result)
    }

    async fn expire_snapshots(
        &self,
        table: &ManifestTable,
        arguments: &Arguments,
    ) -> Result<RecordBatch> {
        let settings = arguments.settings()?;
        let options = ExpireOptions {
            older_than: arguments.older_than()?,
            retain_last: settings
                .retain_last
                .unwrap_or(ExpireOptions::default().retain_last),
            dry_run: settings.dry_run,
        };
        let report = table.expire_snapshots(options).await?;
        if report.lingering_snapshots > 0 {
            self.notice(format!(
                "The files of {} expired snapshots stay until their grace period ends",
                report.lingering_snapshots
            ));
        }
        Rows::of(&[report])
            .count("deleted_data_files_count", |report| report.deleted_copies)
            .count("deleted_position_delete_files_count", |_| 0)
            .count("deleted_equality_delete_files_count", |_| 0)
            .count("deleted_manifest_files_count", |report| {
                report.deleted_manifest_files
            })
            .count("deleted_manifest_lists_count", |report| {
                report.deleted_log_files
            })
            .count("deleted_statistics_files_count", |_| 0)
            .finish()
    }
}

async fn remove_orphan_files(table: &ManifestTable, arguments: &Arguments) -> Result<RecordBatch> {
    let options = RemoveOrphansOptions {
        dry_run: arguments.settings()?.dry_run,
        older_than: arguments.older_than()?,
    };
    let orphans = table.remove_orphan_files(options).await?;
    Rows::of(&orphans)
        .text("orphan_file_location", Clone::clone)
        .finish()
}

async fn rewrite_manifests(table: &ManifestTable, arguments: &Arguments) -> Result<RecordBatch> {
    let settings = arguments.settings()?;
    let defaults = RewriteManifestsOptions::default();
    let options = RewriteManifestsOptions {
        rewrite_all: settings.rewrite_all,
        min_input_files: settings.min_input_files.unwrap_or(defaults.min_input_files),
        target_file_bytes: settings
            .target_file_bytes
            .unwrap_or(defaults.target_file_bytes),
        dry_run: settings.dry_run,
    };
    Rows::of(&[table.rewrite_manifests(options).await?])
        .count("rewritten_manifests_count", |report| report.rewritten_files)
        .count("added_manifests_count", |report| report.added_files)
        .finish()
}

async fn rewrite_data_files(table: &ManifestTable, arguments: &Arguments) -> Result<RecordBatch> {
    let settings = arguments.settings()?;
    let dataset = table.dataset();
    let order_of_table = dataset
        .cached()?
        .options
        .compaction_order
        .clone()
        .filter(|_| settings.sorts == Some(true));
    let sort_order = match (
        settings.sorts,
        arguments.text("sort_order")?.or(order_of_table),
    ) {
        (Some(true), None) => bail!(
            Invalid,
            "the sort strategy needs sort_order => 'a ASC, b DESC'"
        ),
        (Some(false), Some(_)) => bail!(Invalid, "sort_order goes with strategy => 'sort'"),
        (_, Some(order)) => parse_sort_order(&order, &dataset.definition)?,
        (_, None) => Vec::new(),
    };
    let schema = DFSchema::try_from(Arc::clone(&dataset.schema))?;
    let parse = |condition: String| {
        let parsed = arguments.state.create_logical_expr(&condition, &schema);
        parsed.map_err(|error| Error::from(error).about("where").without_position())
    };
    let defaults = CompactOptions::default();
    let options = CompactOptions {
        filter: arguments.text("where")?.map(parse).transpose()?,
        sort_order,
        rewrite_all: settings.rewrite_all,
        min_input_files: settings.min_input_files.unwrap_or(defaults.min_input_files),
        target_file_bytes: settings
            .target_file_bytes
            .unwrap_or(defaults.target_file_bytes),
    };
    Rows::of(&[table.compact(&arguments.state, options).await?])
        .count("rewritten_data_files_count", |report| {
            report.rewritten_files
        })
        .count("added_data_files_count", |report| report.added_files)
        .count("rewritten_bytes_count", |report| report.rewritten_bytes)
        .count("failed_data_files_count", |report| report.failed_files)
        .count("removed_delete_files_count", |_| 0)
        .finish()
}
