//! All that goes to stderr: notices, summaries, errors and progress bars.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{StyledObject, style};
use datafusion_mct::{Event, redact};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressState, ProgressStyle};

/// A task that ends sooner than this gets no bar.
const BAR_DELAY: Duration = Duration::from_millis(400);

/// The progress bars, which are drawn only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// While the prompt waits for a line, scheduled work must not draw over it.
pub static IS_EDITING: AtomicBool = AtomicBool::new(false);
/// The notices that came during that wait.
static HELD_NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Locks a mutex even if a thread panicked while it held it. Nothing here can be left half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a character could command a terminal, or change the direction of its text.
fn is_harmful(c: char) -> bool {
    let is_bidi_control = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_bidi_control || (c.is_control() && c != '\n' && c != '\t')
}

/// Writes the characters that could command a terminal as `\uXXXX`. Line breaks and tabs stay.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_harmful(c) {
            escaped += &format!("\\u{:04x}", c as u32);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Whether the text has anything that looks like a credential.
pub fn may_hold_secret(text: &str) -> bool {
    redact(text) != text
}

/// Where the log goes. Libraries log whole statements and addresses, and each line arrives in one
/// write.
pub struct RedactedLog;

impl Write for RedactedLog {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(redact(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}

/// Runs `write` with the bars out of the way.
pub fn above_bars<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// Prints a line to stderr.
pub fn say(message: impl Display) {
    let message = message.to_string();
    above_bars(|| _ = writeln!(std::io::stderr(), "{}", escape_controls(&message)));
}

/// Prints a line to stderr, after a coloured label.
pub fn say_labelled(label: StyledObject<&str>, message: &str) {
    let label = label.for_stderr();
    let message = escape_controls(message);
    above_bars(|| _ = writeln!(std::io::stderr(), "{label} {message}"));
}

fn notice(message: &str) {
    say_labelled(style("Notice:").yellow(), message);
}

/// Prints the notices that came while the prompt was waiting.
pub fn release_notices() {
    for held in lock(&HELD_NOTICES).drain(..) {
        notice(&held);
    }
}

/// A task that has reported progress.
struct Task {
    began: Instant,
    /// `None` until it has lasted for [`BAR_DELAY`].
    bar: Option<ProgressBar>,
}

impl Task {
    fn show(&mut self, name: &str, done: u64, total: Option<u64>) {
        let elapsed = self.began.elapsed();
        if elapsed < BAR_DELAY {
            return;
        }
        let bar = self
            .bar
            .get_or_insert_with(|| new_bar(name, done, total, elapsed));
        if let Some(total) = total {
            bar.set_length(total);
        }
        bar.set_position(done);
    }
}

/// Shows the library's notices, and its progress as bars.
pub fn listener() -> impl Fn(Event) + Send + Sync {
    let tasks: Mutex<HashMap<Arc<str>, Task>> = Mutex::default();
    let draws = console::user_attended_stderr();
    move |event| {
        let is_editing = IS_EDITING.load(Ordering::Relaxed);
        match event {
            Event::Notice(message) if is_editing => lock(&HELD_NOTICES).push(message),
            Event::Notice(message) => notice(&message),
            Event::Progress {
                task: name,
                done,
                total,
            } if draws && !is_editing => {
                let mut tasks = lock(&tasks);
                let task = tasks.entry(Arc::clone(&name)).or_insert(Task {
                    began: Instant::now(),
                    bar: None,
                });
                task.show(&name, done, total);
            }
            Event::Finished { task: name } => {
                if let Some(task) = lock(&tasks).remove(&name)
                    && let Some(bar) = task.bar
                {
                    bar.finish_and_clear();
                    BARS.remove(&bar);
                }
            }
            _ => {}
        }
    }
}

/// A bar for a task that is already under way, or a spinner if its total is unknown.
fn new_bar(task: &str, done: u64, total: Option<u64>, elapsed: Duration) -> ProgressBar {
    let template = if total.is_some() {
        "{msg} {wide_bar} {human_pos}/{human_len} files, {rate}/s, {eta} left"
    } else {
        "{msg} {spinner} {human_pos} files, {rate}/s"
    };
    let rate = |state: &ProgressState, out: &mut dyn fmt::Write| {
        let per_second = state.pos() as f64 / state.elapsed().as_secs_f64();
        _ = write!(out, "{}", HumanCount(per_second as u64));
    };
    let style = ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .with_key("rate", rate);
    let bar = ProgressBar::hidden()
        .with_style(style)
        .with_message(escape_controls(task).into_owned())
        .with_position(done)
        .with_elapsed(elapsed);
    bar.reset_eta();
    BARS.add(bar)
}
