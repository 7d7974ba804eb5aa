//! Computes a CTE once where that is cheaper, and always where it is volatile.
//!
//! DataFusion inlines every reference. So references are marked on the syntax tree (`scope`), the
//! shared ones become scans of a stand-in table (`decide`), and once the optimizer has pushed
//! columns and filters into those scans, the body is planned for all of them together (`bind`).

mod bind;
mod decide;
mod fill;
mod kept;
mod scope;

pub use bind::{bind, body_of_shared, reads_shared};
pub use decide::{Decision, analyzed, share};
pub use kept::Kept;
pub use scope::{Marks, forward_references, mark};
