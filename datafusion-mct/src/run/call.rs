//! CALL: finds the procedure, and matches and evaluates its arguments.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::config::CatalogOptions;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use itertools::Itertools;
use mct_common::error::{Result, bail, error, nearest, quoted};
use mct_common::name::TableName;
use mct_common::properties::Properties;
use mct_query::{Parsed, constant_at, plan_expression};

use super::procedures::{remove_orphan_files, rewrite_data_files, rewrite_manifests};
use super::{Output, Runner};
use crate::catalog::instant;

struct Procedure {
    name: &'static str,
    /// In the order that positional arguments take.
    parameters: &'static [&'static str],
}

const PROCEDURES: [Procedure; 4] = [
    Procedure {
        name: "expire_snapshots",
        parameters: &["table", "older_than", "retain_last", "dry_run"],
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: &["table", "older_than", "dry_run"],
    },
    Procedure {
        name: "rewrite_manifests",
        parameters: &["table", "options", "dry_run"],
    },
    Procedure {
        name: "rewrite_data_files",
        parameters: &["table", "strategy", "sort_order", "options", "where"],
    },
];

/// The keys that `options => map(..)` takes.
const OPTIONS: [&str; 3] = ["rewrite-all", "min-input-files", "target-file-size-bytes"];

/// Leaves room for sums and multiples of a size.
const MAX_NUMBER: u64 = i64::MAX as u64 / 8;

/// The flags and numbers among a call's arguments and options.
pub(super) struct Settings {
    pub dry_run: bool,
    pub rewrite_all: bool,
    pub min_input_files: Option<usize>,
    pub target_file_bytes: Option<u64>,
    pub retain_last: Option<usize>,
    /// Whether the strategy is `sort`, if one is given.
    pub sorts: Option<bool>,
}

/// The arguments of a call, which are evaluated when they are asked for.
pub(super) struct Arguments<'a> {
    pub state: SessionState,
    now: DateTime<Utc>,
    /// By their parameters.
    given: HashMap<&'static str, &'a ast::Expr>,
}

impl Arguments<'_> {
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
        constant_at(plan_expression(expr, &self.state)?, self.now)
    }

    /// `None` if the argument is left out or NULL.
    fn value(&self, name: &str) -> Result<Option<ScalarValue>> {
        let Some(expr) = self.given.get(name) else {
            return Ok(None);
        };
        let value = self
            .evaluate(expr)
            .map_err(|error| error.about(name).without_position())?;
        Ok((!value.is_null()).then_some(value))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.value(name)?.map(|value| value.to_string()))
    }

    pub fn older_than(&self) -> Result<Option<DateTime<Utc>>> {
        let time = self.value("older_than")?.map(|value| instant(&value));
        time.transpose().map_err(|error| error.about("older_than"))
    }

    pub fn settings(&self) -> Result<Settings> {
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
            if let Some(value) = self.text(name)? {
                settings.set(name, value);
            }
        }
        let Some(&options) = self.given.get("options") else {
            return Ok(settings);
        };
        let items = match options {
            ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("map") => {
                arguments_of(call)?
            }
            _ => vec![Argument {
                name: None,
                value: options,
            }],
        };
        if items.len() % 2 == 1 {
            bail!(
                Invalid,
                "options takes names and values in turn: map('rewrite-all', 'true')"
            );
        }
        for (key, value) in items.into_iter().tuples() {
            let key = self.evaluate(key.value)?.to_string();
            if !OPTIONS.contains(&key.as_str()) {
                bail!(
                    Invalid,
                    "unknown option {}. The options are {}",
                    quoted(key),
                    OPTIONS.join(", ")
                );
            }
            settings.set(key, self.evaluate(value.value)?.to_string());
        }
        Ok(settings)
    }
}

/// An argument as it was written.
struct Argument<'a> {
    name: Option<String>,
    value: &'a ast::Expr,
}

fn arguments_of(call: &ast::Function) -> Result<Vec<Argument<'_>>> {
    let mut arguments = Vec::new();
    if let FunctionArguments::List(list) = &call.args {
        for argument in &list.args {
            arguments.push(match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                    Argument { name: None, value }
                }
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => Argument {
                    name: Some(name.value.to_lowercase()),
                    value,
                },
                other => bail!(Invalid, "{other} is not an argument. Write name => value"),
            });
        }
    }
    Ok(arguments)
}

impl Procedure {
    /// Finds a procedure. If its name starts with a project, that becomes the `current` one.
    fn find(name: &ast::ObjectName, current: &mut CatalogOptions) -> Result<&'static Self> {
        let parts = name.0.iter().filter_map(|part| part.as_ident());
        let mut parts = parts.map(|part| part.value.to_lowercase()).collect_vec();
        let written = parts.pop().unwrap_or_default();
        match parts.iter().map(String::as_str).collect_vec()[..] {
            ["system"] | ["catalog", "system"] => {}
            [project, "system"] => current.default_catalog = project.into(),
            _ => bail!(
                Invalid,
                "procedures are in the schema system: CALL system.{written}(table => '..')"
            ),
        }
        let found = PROCEDURES.iter().find(|known| known.name == written);
        found.ok_or_else(|| {
            let likely = nearest(&written, PROCEDURES.map(|known| known.name)).unwrap_or_default();
            error!(
                Invalid,
                "unknown procedure {written}. Did you mean {likely}?"
            )
        })
    }

    /// Matches a call's arguments with the parameters, by name or else by position.
    fn bind<'a>(&self, call: &'a ast::Function) -> Result<HashMap<&'static str, &'a ast::Expr>> {
        let mut given = HashMap::new();
        for (position, Argument { name, value }) in arguments_of(call)?.into_iter().enumerate() {
            let parameter = match &name {
                Some(name) => self.parameters.iter().find(|known| *known == name),
                None => self.parameters.get(position),
            };
            match parameter {
                Some(&parameter) if !given.contains_key(parameter) => {
                    given.insert(parameter, value)
                }
                _ => bail!(
                    Invalid,
                    "{} takes {}, each once, and not {}",
                    self.name,
                    self.parameters.join(", "),
                    name.as_deref().unwrap_or("more")
                ),
            };
        }
        Ok(given)
    }
}

impl Runner {
    pub(super) async fn call(&self, state: SessionState, parsed: Parsed) -> Result<Output> {
        let call = match parsed.statement() {
            Statement::Statement(statement) if let ast::Statement::Call(call) = &**statement => {
                call
            }
            _ => bail!(Invalid, "expected a procedure after CALL"),
        };
        let mut current = self.current();
        let procedure = Procedure::find(&call.name, &mut current)?;
        let arguments = Arguments {
            state,
            now: self.catalog.warehouse.env.host.now(),
            given: procedure.bind(call)?,
        };
        let Some(table) = arguments.text("table")? else {
            bail!(Invalid, "{} needs table => 'name'", procedure.name);
        };
        let table = self
            .catalog
            .table(&TableName::parse(&table, &current))
            .await?;
        table.dataset().cached()?;
        let result = match procedure.name {
            "expire_snapshots" => self.expire_snapshots(&table, &arguments).await?,
            "remove_orphan_files" => remove_orphan_files(&table, &arguments).await?,
            "rewrite_manifests" => rewrite_manifests(&table, &arguments).await?,
            _ => rewrite_data_files(&table, &arguments).await?,
        };
        self.rows(result)
    }
}
