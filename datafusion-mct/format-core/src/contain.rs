//! Turns a decoder's panic on a corrupt file into an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use mct_common::error::{Result, error};

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in a decoder whose panic would be caught and reported as an error.
///
/// Arrow's Parquet decoder can panic on a corrupt file. The library sets no panic hook, so the
/// application's hook sees such a panic first. It can call this to tell it from a crash.
pub fn is_decoding_untrusted_file() -> bool {
    CONTAINED.get()
}

/// Runs `decode`, and reports its panic as a corrupt file.
///
/// The state that `decode` changes must not be used again after it fails.
pub fn contain<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_contained = CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    CONTAINED.set(was_contained);
    outcome.unwrap_or_else(|payload| {
        let cause = match payload.downcast_ref::<String>() {
            Some(message) => message.as_str(),
            None => payload
                .downcast_ref::<&str>()
                .unwrap_or(&"its decoder gave up"),
        };
        Err(error!(BadData, "the file is corrupt ({cause})"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_and_is_marked_only_while_decoding() {
        assert!(contain(|| Ok(is_decoding_untrusted_file())).unwrap());
        let error = contain::<()>(|| panic!("out of range")).unwrap_err();
        assert!(error.to_string().contains("corrupt (out of range)"));
        assert!(!is_decoding_untrusted_file());
    }
}
