//! The bridge and the wrapper, with no runtime and no real agent.

#[path = "../common/mod.rs"]
mod common;

mod bridge;
mod wrapper;
