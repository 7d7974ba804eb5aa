//! Keeps a deep statement from overflowing the stack, which on a Tokio thread is 2 MB.
//!
//! Syntax trees and plans are walked recursively, and an unoptimized build takes over 20 KB for
//! each level. Each phase of a statement is kept safe in its own way:
//!
//! - Parsing and planning are called by us, so they move to a large stack of their own.
//! - Optimizing is called by the `DataFrame`, so a deep plan is hidden from it until our query
//!   planner can do that on a large stack too (`deferred`).
//! - Running happens on the application's threads. Long chains of AND and OR are balanced
//!   (`balance`), and a plan that would still not fit is refused (`depth`).

mod balance;
mod deferred;
mod depth;

use std::pin::Pin;
use std::task::{Context, Poll};

pub use balance::balance_conditions;
pub use deferred::defer;
pub(crate) use deferred::{expand_deferred, has_deferred, is_deferred};
pub use depth::Depth;

/// Enough for the longest chain that the parser admits. Stack that isn't touched costs no memory.
const LARGE_STACK_BYTES: usize = 192 << 20;
/// A new stack is larger by this much, so that the views in a statement don't each start another.
const SPARE_BYTES: usize = 32 << 20;

/// Calls a function on a large stack, which is the thread's own if that has the room.
pub fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(LARGE_STACK_BYTES, LARGE_STACK_BYTES + SPARE_BYTES, work)
}

/// Polls and drops a future on a large stack.
///
/// Each poll may map a new stack, so this suits planning and not the reading of rows.
pub fn on_large_stack<F: Future>(future: F) -> impl Future<Output = F::Output> {
    OnLargeStack(Some(Box::pin(future)))
}

/// Holds its future until that has finished.
struct OnLargeStack<F>(Option<Pin<Box<F>>>);

impl<F: Future> Future for OnLargeStack<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        with_large_stack(|| {
            let Some(future) = &mut self.0 else {
                return Poll::Pending;
            };
            let outcome = future.as_mut().poll(context);
            if outcome.is_ready() {
                self.0 = None;
            }
            outcome
        })
    }
}

impl<F> Drop for OnLargeStack<F> {
    fn drop(&mut self) {
        if let Some(unfinished) = self.0.take() {
            with_large_stack(|| drop(unfinished));
        }
    }
}
