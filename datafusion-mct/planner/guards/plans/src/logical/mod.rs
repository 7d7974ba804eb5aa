//! Guards on the logical optimizer's rules.

pub mod equal_projections;
pub mod failing_tests;
pub mod filter_pushdown;
pub mod join_keys;
pub mod literal_sides;
pub mod set_operations;
pub mod simplifier;
pub mod struct_fields;
pub mod subqueries;
pub mod twin_windows;
pub mod unnested_keys;
pub mod volatile;
