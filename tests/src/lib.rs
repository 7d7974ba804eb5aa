//! Stores for tests and benchmarks. None is reachable from beyond this machine.

mod faulty;
mod mock;

pub use faulty::{Fault, FaultyStore};
pub use mock::{Behaviour, Dialect, Latency, Mishap, MockStore, Operation, Request};

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../docs/provider.md")]
struct ProviderPage;
