//! The HTTP API and its clients, on the fake agent.

#[path = "../common/mod.rs"]
mod common;

mod access;
mod bad_input;
mod commands;
mod conversation;
mod files;
mod orchestration;
mod streams;
mod url_tools;
