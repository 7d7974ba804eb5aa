//! DataFusion's encoding of a window leaves out an aggregate's FILTER, a function's IGNORE NULLS,
//! and whether the window was reversed. A worker would compute another window: `lead` for `lag`.
//!
//! Each is moved into what is encoded, which is the function's name and its arguments.

mod filters;
mod modes;

use mct_guard_core::aggregate_patch::functions_of;
use mct_guard_core::hooks::{ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, filters::pass_as_argument),
    Hook::Expression(ExprStage::Optimized, filters::make_others_null),
    Hook::Aggregates(|| functions_of(&filters::Filtered)),
    Hook::Expression(ExprStage::Optimized, modes::name_the_mode),
    Hook::Windows(modes::functions),
];
