//! Shared CTEs, and guards on DataFusion's wrong rewrites. It works over any `TableProvider`.
//!
//! [`Rules`] adds them to a session, for its own `sql` and DataFrames. `datafusion-mct-query` plans a
//! statement from its text, and uses the public modules to do more.
//!
//! | Module | Its job |
//! |---|---|
//! | `session` | Adds the rules to a session, and decides which plans they apply to |
//! | `guards` | The list of guards, one for each fault of DataFusion's, and what runs them |
//! | `cte` | Computes a CTE once for all its readers |
//! | `physical` | The query planner, which wraps the application's |
//! | `stack` | Keeps deep statements from overflowing the stack |

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod cte;
pub mod guards;
pub mod physical;
mod session;
pub mod stack;

pub use mct_guard_core::tables::{self, TableFacts};
pub use physical::{Distributor, set_distributor};
pub use session::{Rules, Scope, has_prepared_plans};
pub use stack::on_large_stack;
