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

/// Plans are walked recursively, and the longest statement allowed makes a deep one. Untouched
/// stack costs nothing.
const MAIN_STACK_BYTES: usize = 256 << 20;
/// The runtime's other threads only execute plans, which takes less.
const WORKER_STACK_BYTES: usize = 32 << 20;
/// Each read in flight holds a socket, and the usual limit is too low for a wide scan.
const WANTED_OPEN_FILES: u64 = 16_384;
/// How long tasks that are still running may delay the exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// What a Rust program exits with after a panic.
const PANIC_EXIT_CODE: u8 = 101;

/// Runs the shell on the process's arguments.
pub fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let scripts = Script::in_order(&matches);
    start_logging();
    silence_panics_of_decoders();
    // The shell also works with fewer.
    _ = rlimit::increase_nofile_limit(WANTED_OPEN_FILES);

    let thread = std::thread::Builder::new().stack_size(MAIN_STACK_BYTES);
    let running = match thread.spawn(move || run_in_runtime(arguments, scripts)) {
        Ok(running) => running,
        Err(error) => return Failure::from(error).report(),
    };
    match running.join() {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(failure)) => failure.report(),
        Err(_panic) => ExitCode::from(PANIC_EXIT_CODE),
    }
}

/// Logs to standard error if `RUST_LOG` asks for that.
fn start_logging() {
    if std::env::var_os("RUST_LOG").is_none() {
        return;
    }
    tracing_subscriber::fmt()
        .with_env_filter(tracing_subscriber::EnvFilter::from_default_env())
        .with_writer(|| terminal::RedactedLog)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

/// The library reports a decoder's panic as a corrupt file, so it must not be printed as a crash
/// too.
fn silence_panics_of_decoders() {
    let report_crash = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !datafusion_mct::is_decoding_untrusted_file() {
            report_crash(panic);
        }
    }));
}

fn run_in_runtime(arguments: Arguments, scripts: Vec<Script>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(WORKER_STACK_BYTES)
        .build()?;
    let outcome = runtime.block_on(run(arguments, scripts));
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}

/// Runs the subcommand, or else the scripts.
async fn run(mut arguments: Arguments, scripts: Vec<Script>) -> Result<(), Failure> {
    // The options of the scheduler, if that is to run.
    let scheduler = match arguments.command.take() {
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
    let outcome = match scheduler {
        Some(metrics) => services::scheduler(shell, metrics).await,
        None => run_scripts(shell, scripts).await,
    };
    // What was cancelled cleans up first, unless another signal comes.
    tokio::select! {
        biased;
        () = mct.wait_for_writes() => {}
        _ = stop_signal() => {}
    }
    outcome
}

/// With no script, it prompts for statements or reads them from standard input.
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
