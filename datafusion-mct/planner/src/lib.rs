//! Shared CTEs, and guards on DataFusion's wrong rewrites. It works over any `TableProvider`.
//!
//! There are two ways in:
//!
//! - [`Rules`] adds rules and a query planner to a session, for its own `sql` and DataFrames.
//! - [`query`] parses and plans one statement. It has the syntax tree, so it can do more: honour
//!   `AS MATERIALIZED`, keep a literal's digits, and refuse what would overflow the stack.
//!
//! | Module | Its job |
//! |---|---|
//! | `session` | Adds the rules to a session, and decides which plans they apply to |
//! | `guards` | One file for each fault of DataFusion's, and the list of them |
//! | `cte` | Computes a CTE once for all its readers |
//! | `physical` | The query planner, which wraps the application's |
//! | `stack` | Keeps deep statements from overflowing the stack |
//! | `query` | From the text of a statement to its logical plan |

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod cte;
pub mod guards;
mod physical;
pub mod query;
mod session;
mod stack;
mod tables;

pub use physical::{Distributor, set_distributor};
pub use session::{Rules, Scope, has_prepared_plans};
pub use stack::on_large_stack;
pub use tables::TableFacts;
