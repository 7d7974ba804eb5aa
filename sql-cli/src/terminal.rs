//! All that goes to stderr: notices, summaries, errors and progress bars.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use console::{StyledObject, style};
use datafusion_mct::{Event, redact};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// A task that ends sooner than this gets no bar.
const PATIENCE: Duration = Duration::from_millis(400);

/// It draws only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
/// While the prompt waits for a line, scheduled work must not draw over it.
pub static IS_EDITING: AtomicBool = AtomicBool::new(false);
static HELD_NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Text that can't drive a terminal. Line breaks and tabs stay.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_harmful) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_harmful(c) {
                format!("\\u{:04x}", c as u32)
            } else {
                c.into()
            }
        })
        .collect()
}

pub fn may_hold_secret(text: &str) -> bool {
    redact(text) != text
}

/// Where the log goes. Libraries log whole statements and addresses, and each line arrives in one write.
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

pub fn say(message: impl Display) {
    above_bars(|| _ = writeln!(std::io::stderr(), "{}", harmless(&message.to_string())));
}

pub fn say_labelled(label: StyledObject<&str>, message: &str) {
    above_bars(|| {
        _ = writeln!(
            std::io::stderr(),
            "{} {}",
            label.for_stderr(),
            harmless(message)
        )
    });
}

fn notice(message: &str) {
    say_labelled(style("Notice:").yellow(), message);
}

/// Prints the notices that came while the prompt was waiting.
pub fn release_notices() {
    std::mem::take(&mut *HELD_NOTICES.lock().unwrap_or_else(PoisonError::into_inner))
        .iter()
        .for_each(|held| notice(held));
}

/// When it began, and its bar once it has one.
type Task = (Instant, Option<ProgressBar>);

pub fn listener() -> impl Fn(Event) + Send + Sync {
    let tasks: Mutex<HashMap<Arc<str>, Task>> = Mutex::default();
    let draws = console::user_attended_stderr();
    move |event| {
        let is_editing = IS_EDITING.load(Ordering::Relaxed);
        match event {
            Event::Notice(message) if is_editing => HELD_NOTICES
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(message),
            Event::Notice(message) => notice(&message),
            Event::Progress { task, done, total } if draws && !is_editing => {
                let mut tasks = tasks.lock().unwrap_or_else(PoisonError::into_inner);
                let (began, bar) = tasks
                    .entry(Arc::clone(&task))
                    .or_insert((Instant::now(), None));
                if began.elapsed() >= PATIENCE {
                    let bar =
                        bar.get_or_insert_with(|| new_bar(&task, done, total, began.elapsed()));
                    total.into_iter().for_each(|total| bar.set_length(total));
                    bar.set_position(done);
                }
            }
            Event::Finished { task } => {
                if let Some((_, Some(bar))) = tasks
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .remove(&task)
                {
                    bar.finish_and_clear();
                    BARS.remove(&bar);
                }
            }
            _ => {}
        }
    }
}

fn new_bar(task: &str, done: u64, total: Option<u64>, elapsed: Duration) -> ProgressBar {
    let template = if total.is_some() {
        "{msg} {wide_bar} {human_pos}/{human_len} files, {rate}/s, {eta} left"
    } else {
        "{msg} {spinner} {human_pos} files, {rate}/s"
    };
    let rate = |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(
            out,
            "{}",
            indicatif::HumanCount((state.pos() as f64 / state.elapsed().as_secs_f64()) as u64)
        )
    };
    let style = ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .with_key("rate", rate);
    let bar = ProgressBar::hidden()
        .with_style(style)
        .with_message(harmless(task).into_owned())
        .with_position(done)
        .with_elapsed(elapsed);
    bar.reset_eta();
    BARS.add(bar)
}
