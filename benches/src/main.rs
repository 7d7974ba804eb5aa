//! The parts of the benchmarks that must be fast. `benches/run` drives them.

mod session;
mod store;
mod tpcds;

use std::io::Write;

use anyhow::Result;
use clap::Parser;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Serves slow S3 on loopback, and takes orders on stdin
    Store,
    /// Runs the SQL that comes on stdin, through the library
    Session(session::Arguments),
    /// Writes the TPC-DS tables
    Tpcds(tpcds::Arguments),
}

/// Answers each line of JSON on stdin with one on stdout.
async fn converse<T: DeserializeOwned>(
    mut answer: impl AsyncFnMut(T) -> Result<Value>,
) -> Result<()> {
    for line in std::io::stdin().lines() {
        let reply = answer(serde_json::from_str(&line?)?).await;
        writeln!(
            std::io::stdout(),
            "{}",
            reply.unwrap_or_else(|error| json!({"error": error.to_string()}))
        )?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Store => store::serve().await,
        Command::Session(arguments) => session::serve(arguments).await,
        Command::Tpcds(arguments) => tpcds::generate(arguments).await,
    }
}
