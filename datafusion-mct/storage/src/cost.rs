//! What reading from a location costs, so that callers can size and schedule their reads.

/// How long a read waits for its first byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Latency {
    /// Microseconds, as on a disk. Bytes are the main cost, so it pays to read only what is needed.
    /// Each read occupies a thread, so there should be about as many in flight as there are cores.
    Low,
    /// Tens of milliseconds, as over a network. Requests are the main cost, so it pays to make
    /// few large ones, and to keep many in flight.
    High,
}

/// The facts by which callers plan their reads. See [`Location::cost`](crate::Location::cost).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadCost {
    pub latency: Latency,
    /// Two ranges at most this far apart are cheaper as one read.
    pub max_gap_bytes: u64,
    /// A file of at most this size costs no more whole than in part.
    pub max_whole_read_bytes: u64,
    /// How many blocks of a file that is read from start to end to ask for in one read.
    pub blocks_per_read: usize,
    /// How many such reads of one file keep its decoder busy.
    pub sequential_reads_in_flight: usize,
    /// How many reads of metadata, such as a manifest's slices, are worth making at once.
    pub metadata_reads_in_flight: usize,
}

impl ReadCost {
    pub(crate) const LOCAL: Self = Self {
        latency: Latency::Low,
        // The operating system reads whole pages in any case.
        max_gap_bytes: 4 << 10,
        max_whole_read_bytes: 0,
        blocks_per_read: 1,
        sequential_reads_in_flight: 2,
        metadata_reads_in_flight: 3,
    };

    pub(crate) const REMOTE: Self = Self {
        latency: Latency::High,
        // These many bytes arrive in less time than a second request waits for its first.
        max_gap_bytes: 512 << 10,
        max_whole_read_bytes: 1 << 20,
        blocks_per_read: 2,
        sequential_reads_in_flight: 4,
        metadata_reads_in_flight: 16,
    };
}
