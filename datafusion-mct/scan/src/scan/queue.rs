//! The queue between a scan's reads and its partitions, which also bounds the reads in flight.

use std::collections::VecDeque;

use datafusion::execution::memory_pool::MemoryReservation;
use mct_common::error::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// How much the window widens for each item taken. It thus grows fourfold with each round of reads.
const WINDOW_GROWTH: usize = 3;

/// A read first waits in [`Self::admit`] for a ticket, and then delivers its item with that.
pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    memory: MemoryReservation,
    max_items: usize,
    max_bytes: usize,
    /// Wakes those who wait to be admitted.
    has_room: Notify,
    /// Wakes those who wait to take.
    has_items: Notify,
}

struct State<T> {
    ready: VecDeque<(T, Ticket)>,
    /// What has been admitted and not yet taken.
    items: usize,
    bytes: usize,
    /// How many items may be admitted at once, for now.
    window: usize,
    /// How the reads ended, once they have.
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

    /// Waits for room. An empty queue always has some, whatever the pool says, so a scan can't
    /// starve.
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

    /// Makes an item ready to be taken.
    pub fn deliver(&self, ticket: Ticket, item: T) {
        self.state.lock().ready.push_back((item, ticket));
        self.has_items.notify_waiters();
    }

    /// Says that no more items will come. Only the first call counts. An error reaches every taker
    /// at once.
    pub fn end(&self, outcome: Result<()>) {
        self.state.lock().end.get_or_insert(outcome);
        self.has_items.notify_waiters();
    }

    /// What [`Self::take`] would return at once, or `None` if it would wait.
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
        state.window = self.max_items.min(state.window + WINDOW_GROWTH);
        drop(state);
        self.has_room.notify_waiters();
        Some(Ok(Some((item, ticket))))
    }

    /// Waits for the next item. `None` once the queue has ended and is empty.
    pub async fn take(&self) -> Result<Option<(T, Ticket)>> {
        loop {
            // Asking to be woken comes before looking, so that no delivery is missed in between.
            let arrival = self.has_items.notified();
            if let Some(taken) = self.try_take() {
                return taken;
            }
            arrival.await;
        }
    }
}
