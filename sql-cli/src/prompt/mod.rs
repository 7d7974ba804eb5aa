//! The interactive prompt.

mod assistant;

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::assistant::Assistant;
use crate::arguments::Script;
use crate::failure::Failure;
use crate::output::Format;
use crate::shell::Shell;
use crate::terminal;

/// How many statements the history keeps.
const HISTORY_ENTRIES: usize = 10_000;

const HELP: &str = r"Statements end with a semicolon. Tab completes; Ctrl-C cancels.
  \d            list the tables
  \d TABLE      describe a table
  \i FILE       run a script
  \format NAME  print rows as table, csv, tsv, json or ndjson
  \rows N       show up to N rows of a table
  \timing       show how long each statement takes, or stop showing it
  \?            this help
  \q            quit";

/// Where the history is kept. `None` if there is no folder for it, and the prompt then does
/// without.
fn history_file() -> Option<PathBuf> {
    let folder = dirs::data_dir()?.join("mct");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

/// Reads and runs statements until the user quits. Scheduled refreshes run meanwhile.
pub async fn run(mut shell: Shell) -> Result<(), Failure> {
    let broken = |error| Failure::about("the terminal", error);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .max_history_size(HISTORY_ENTRIES)
        .map_err(broken)?
        .build();
    let mut editor = Editor::<Assistant, FileHistory>::with_config(config).map_err(broken)?;
    editor.set_helper(Some(Assistant::new(shell.mct.clone())));
    let history = history_file();
    if let Some(file) = &history {
        _ = editor.load_history(file);
    }
    let _scheduler = shell.mct.start_scheduler();
    terminal::say(format!(
        "mct {}. \\? for help, \\q to quit.",
        env!("CARGO_PKG_VERSION")
    ));
    loop {
        terminal::IS_EDITING.store(true, Ordering::Relaxed);
        let read = tokio::task::block_in_place(|| editor.readline("mct> "));
        terminal::IS_EDITING.store(false, Ordering::Relaxed);
        terminal::release_notices();
        let line = match read {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        };
        if !terminal::may_hold_secret(&line)
            && editor.add_history_entry(&line).is_ok()
            && let Some(file) = &history
        {
            _ = editor.append_history(file);
        }
        if is_quit(&line) {
            return Ok(());
        }
        let outcome = match line.trim().strip_prefix('\\') {
            Some(command) => meta_command(&mut shell, command.trim_end_matches(';')).await,
            None => shell.run(&Script::Text(line)).await,
        };
        if let Err(failure) = outcome {
            failure.report();
        }
    }
}

fn is_quit(line: &str) -> bool {
    let command = line.trim().trim_end_matches(';');
    ["\\q", "quit", "exit"]
        .iter()
        .any(|word| command.eq_ignore_ascii_case(word))
}

/// Runs a command of [`HELP`], given without its backslash.
async fn meta_command(shell: &mut Shell, command: &str) -> Result<(), Failure> {
    let (name, argument) = command
        .split_once(char::is_whitespace)
        .unwrap_or((command, ""));
    let argument = argument.trim();
    let usage = |usage: &str| Failure::Message(format!("write \\{name} {usage}"));
    match (name, argument) {
        ("?" | "h", _) => terminal::say(HELP),
        ("d", "") => return shell.run(&Script::Text("SHOW TABLES".into())).await,
        ("d", table) => return shell.run(&Script::Text(format!("DESCRIBE {table}"))).await,
        ("i", "") => return Err(usage("FILE")),
        ("i", file) => {
            let path = file.trim_matches(['\'', '"']);
            return shell.run(&Script::File(path.into())).await;
        }
        ("format", format) => {
            shell.printer.format = Format::from_str(format, true)
                .map_err(|_| usage("table, csv, tsv, json or ndjson"))?
        }
        ("rows", count) => shell.printer.max_rows = count.parse().map_err(|_| usage("N"))?,
        ("timing", wanted) => {
            shell.timing = if wanted.is_empty() {
                !shell.timing
            } else {
                wanted == "on"
            };
            let state = if shell.timing { "on" } else { "off" };
            terminal::say(format!("Timing is {state}"));
        }
        _ => {
            return Err(Failure::Message(format!(
                "unknown command \\{name}. \\? lists them"
            )));
        }
    }
    Ok(())
}
