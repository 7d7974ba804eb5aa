//! Computes a CTE once where that is cheaper, and always where it is volatile.
//!
//! DataFusion inlines every reference. So:
//!
//! 1. References are marked, on the syntax tree if we have it (`scope`) or else in the plan
//!    (`find`).
//! 2. Each CTE is judged (`decide`), and the shared ones become scans of a stand-in table
//!    (`share`).
//! 3. Once the optimizer has pushed columns and filters into those scans, the body is planned for
//!    all of them together (`bind`).
//! 4. The first reader to run fills a buffer for all (`fill`).

mod bind;
mod decide;
mod fill;
mod find;
mod kept;
mod scope;
mod share;
mod table;

pub(crate) use bind::{bind, reads_shared};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
pub use decide::Decision;
pub(crate) use find::{FIND_IN_PLAN, SHARE_FOUND};
pub use kept::Kept;
pub use scope::{Marks, forward_references, mark};
pub use share::Sharing;
pub(crate) use table::body_of_shared;

/// Runs a session's analyzer. Only that gives a CASE or a UNION its true type.
pub fn analyzed(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let analyzer = state.analyzer();
    analyzer.execute_and_check(plan, state.config_options(), |_, _| {})
}
