//! Limits the requests in flight to one bucket, across queries, and adapts to the store's refusals.

use http::StatusCode;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

const MIN_LIMIT: usize = 4;
const MAX_LIMIT: usize = 1024;
/// Each request holds a socket. A bucket gets one in this many of the process's descriptors,
/// because the application needs some too.
const DESCRIPTOR_SHARE: usize = 3;
/// The limit falls by one for each refusal, and rises by one after this many other replies.
/// So a stray refusal costs next to nothing.
const SUCCESSES_PER_RISE: usize = 8;

#[derive(Debug)]
pub(super) struct Throttle {
    permits: Semaphore,
    max_limit: usize,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    limit: usize,
    /// Since the limit last rose.
    successes: usize,
}

impl Throttle {
    pub fn new() -> Self {
        let max_limit = match getrlimit(Resource::Nofile).current {
            Some(descriptors) => {
                (descriptors as usize / DESCRIPTOR_SHARE).clamp(MIN_LIMIT, MAX_LIMIT)
            }
            None => MAX_LIMIT,
        };
        Self {
            permits: Semaphore::new(max_limit),
            max_limit,
            state: Mutex::new(State {
                limit: max_limit,
                successes: 0,
            }),
        }
    }

    /// Waits until another request may be sent.
    pub async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire().await.ok()
    }

    /// Adapts the limit to a reply. To lower it, the request's permit is taken and never returned.
    pub fn observe(&self, status: StatusCode, permit: &mut Option<SemaphorePermit<'_>>) {
        let is_refusal = matches!(
            status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        );
        let mut state = self.state.lock();
        if is_refusal {
            if state.limit > MIN_LIMIT
                && let Some(permit) = permit.take()
            {
                permit.forget();
                state.limit -= 1;
            }
            return;
        }
        state.successes += 1;
        if state.successes >= SUCCESSES_PER_RISE && state.limit < self.max_limit {
            state.limit += 1;
            state.successes = 0;
            self.permits.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_limit_falls_under_throttling_and_recovers() {
        let throttle = Throttle::new();
        for _ in 0..5000 {
            let mut permit = throttle.acquire().await;
            throttle.observe(StatusCode::SERVICE_UNAVAILABLE, &mut permit);
        }
        assert_eq!(throttle.permits.available_permits(), MIN_LIMIT);
        for request in 0..20_000 {
            let status = match request % 20 {
                0 => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::OK,
            };
            throttle.observe(status, &mut throttle.acquire().await);
        }
        assert_eq!(throttle.permits.available_permits(), throttle.max_limit);
    }
}
