//! Turns a decoder's panic on a corrupt file into an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use mct_common::error::{Result, error};

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `decode`, which must not be used again after it fails.
///
/// The Parquet decoder indexes by what files claim. The application's panic hook
/// still sees every panic but these, which it would report as crashes.
pub fn contain<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static CHAIN_HOOK: Once = Once::new();
    CHAIN_HOOK.call_once(|| {
        let outer = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CONTAINED.get() {
                outer(info);
            }
        }));
    });
    let before = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    CONTAINED.set(before);
    outcome.unwrap_or_else(|payload| {
        let cause = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Err(error!(
            BadData,
            "the file is corrupt ({})",
            cause.unwrap_or("its decoder gave up")
        ))
    })
}
