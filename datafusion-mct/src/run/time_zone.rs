//! Sets the session's time zone.

use datafusion::logical_expr::{LogicalPlan, ResetVariable, SetVariable, Statement};
use mct_common::error::Result;
use mct_common::zone::Zone;

use super::{Output, Runner};

/// DataFusion's setting, which holds the zone by whatever name it was set.
pub(super) const TIME_ZONE: &str = "datafusion.execution.time_zone";

pub(super) fn names_time_zone(key: &str) -> bool {
    let names = [TIME_ZONE, "timezone", "time.zone", "odps.sql.timezone"];
    names.iter().any(|name| key.eq_ignore_ascii_case(name))
}

impl Runner {
    /// DataFusion does the setting, so that its functions learn of it.
    pub(super) async fn set_time_zone(&self, name: &str) -> Result<Output> {
        let variable = TIME_ZONE.into();
        let statement = match name.to_uppercase().as_str() {
            "LOCAL" | "DEFAULT" => Statement::ResetVariable(ResetVariable { variable }),
            _ => Statement::SetVariable(SetVariable {
                variable,
                value: Zone::named(name)?.name(),
            }),
        };
        self.run_in_session(LogicalPlan::Statement(statement)).await
    }

    /// The text of a local time in the session's zone, or of any instant, as a time in UTC.
    pub(super) fn in_utc(&self, text: &str) -> Result<String> {
        let options = self.session.copied_config();
        let name = options.options().execution.time_zone.as_deref();
        let zone = name.map_or(Ok(Zone::UTC), Zone::named)?;
        Ok(zone.read_time(text)?.to_rfc3339())
    }
}
