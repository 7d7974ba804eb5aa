//! The queue between a scan's reads and its partitions, which also bounds the reads in flight.

use std::collections::VecDeque;

use datafusion::execution::memory_pool::MemoryReservation;
use mct_common::error::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    memory: MemoryReservation,
    max_items: usize,
    max_bytes: usize,
    has_room: Notify,
    has_items: Notify,
}

struct State<T> {
    ready: VecDeque<(T, Ticket)>,
    /// What has been admitted and not yet taken.
    items: usize,
    bytes: usize,
    window: usize,
    end: Option<Result<()>>,
}

/// The right to deliver one item, and its memory until it has been decoded.
pub(super) struct Ticket(MemoryReservation);

impl<T> Queue<T> {
    /// The window starts at `first_items` and widens as items are taken.
    pub fn new(
        memory: MemoryReservation,
        first_items: usize,
        max_items: usize,
        max_bytes: usize,
    ) -> Self {
        let state = State {
            ready: VecDeque::new(),
            items: 0,
            bytes: 0,
            window: first_items.min(max_items),
            end: None,
        };
        Self {
            state: Mutex::new(state),
            memory,
            max_items,
            max_bytes,
            has_room: Notify::new(),
            has_items: Notify::new(),
        }
    }

    pub fn window(&self) -> usize {
        self.state.lock().window
    }

    /// Waits for room. An empty queue always has some, whatever the pool says, so a scan can't starve.
    pub async fn admit(&self, bytes: usize) -> Ticket {
        let memory = self.memory.new_empty();
        loop {
            let room = self.has_room.notified();
            {
                let mut state = self.state.lock();
                let fits = state.items < state.window
                    && state.bytes + bytes <= self.max_bytes
                    && memory.try_grow(bytes).is_ok();
                if fits || state.items == 0 {
                    memory.resize(bytes);
                    state.items += 1;
                    state.bytes += bytes;
                    return Ticket(memory);
                }
            }
            room.await;
        }
    }

    pub fn deliver(&self, ticket: Ticket, item: T) {
        self.state.lock().ready.push_back((item, ticket));
        self.has_items.notify_waiters();
    }

    /// Only the first call counts. An error reaches every taker at once.
    pub fn end(&self, outcome: Result<()>) {
        self.state.lock().end.get_or_insert(outcome);
        self.has_items.notify_waiters();
    }

    /// `None` while nothing is ready and more may come.
    pub fn try_take(&self) -> Option<Result<Option<(T, Ticket)>>> {
        let mut state = self.state.lock();
        if let Some(Err(error)) = &state.end {
            return Some(Err(error.clone()));
        }
        let Some((item, ticket)) = state.ready.pop_front() else {
            return state.end.as_ref().map(|_| Ok(None));
        };
        state.items -= 1;
        state.bytes -= ticket.0.size();
        state.window = self.max_items.min(state.window + 3);
        drop(state);
        self.has_room.notify_waiters();
        Some(Ok(Some((item, ticket))))
    }

    pub async fn take(&self) -> Result<Option<(T, Ticket)>> {
        loop {
            let arrival = self.has_items.notified();
            if let Some(taken) = self.try_take() {
                return taken;
            }
            arrival.await;
        }
    }
}
