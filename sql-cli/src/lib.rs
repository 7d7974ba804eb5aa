//! The `mct` shell. It is a library only so that the integration tests can start it too.

mod arguments;
mod failure;
mod metrics;
mod output;
mod prompt;
mod services;
mod shell;
mod terminal;

use std::io::{IsTerminal, Read};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches};

use crate::arguments::{Arguments, Command, Script};
use crate::failure::Failure;
use crate::shell::{Shell, stop_signal};

/// Plans are walked recursively, and the longest statement allowed makes a deep one. Untouched stack costs nothing.
const STACK_BYTES: usize = 256 << 20;

/// Runs the shell on the process's arguments.
pub fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let scripts = Script::in_order(&matches);
    if std::env::var_os("RUST_LOG").is_some() {
        let log = tracing_subscriber::fmt()
            .with_env_filter(tracing_subscriber::EnvFilter::from_default_env());
        log.with_writer(|| terminal::RedactedLog)
            .with_ansi(std::io::stderr().is_terminal())
            .init();
    }
    // Each read in flight holds a socket.
    _ = rlimit::increase_nofile_limit(16_384);
    let running = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .enable_all()
                .thread_stack_size(STACK_BYTES / 8)
                .build()?;
            let outcome = runtime.block_on(run(arguments, scripts));
            runtime.shutdown_timeout(Duration::from_secs(1));
            outcome
        });
    match running
        .map_err(Failure::from)
        .map(std::thread::JoinHandle::join)
    {
        Ok(Ok(Ok(()))) => ExitCode::SUCCESS,
        Ok(Ok(Err(failure))) | Err(failure) => failure.report(),
        Ok(Err(_panic)) => ExitCode::from(101),
    }
}

async fn run(mut arguments: Arguments, scripts: Vec<Script>) -> Result<(), Failure> {
    let schedules = match arguments.command.take() {
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "mct", &mut script);
            return Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?);
        }
        Some(Command::Scheduler { metrics }) => Some(metrics),
        #[cfg(feature = "distributed")]
        Some(Command::Worker(worker)) => return services::worker(&arguments, worker).await,
        None => None,
    };
    let shell = Shell::open(&arguments).await?;
    let mct = shell.mct.clone();
    let outcome = match schedules {
        Some(metrics) => services::scheduler(shell, metrics).await,
        None => run_scripts(shell, scripts).await,
    };
    // What was cancelled cleans up first, unless another signal comes.
    tokio::select! { biased; () = mct.wait_for_writes() => {}, _ = stop_signal() => {} }
    outcome
}

async fn run_scripts(shell: Shell, mut scripts: Vec<Script>) -> Result<(), Failure> {
    if scripts.is_empty() {
        if std::io::stdin().is_terminal() {
            return prompt::run(shell).await;
        }
        let mut text = String::new();
        std::io::stdin()
            .read_to_string(&mut text)
            .map_err(|error| Failure::about("standard input", error))?;
        scripts.push(Script::Text(text));
    }
    for script in &scripts {
        shell.run(script).await?;
    }
    Ok(())
}
