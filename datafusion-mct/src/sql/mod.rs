//! Parses Hive's and MaxCompute's statements, and runs each by calling down. Queries are DataFusion's.

mod command;
mod parse;
mod run;
mod script;

pub use run::Output;
pub(crate) use run::Runner;
pub use script::Statement;
