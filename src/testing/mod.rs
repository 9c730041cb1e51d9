//! Tests for your own application, with no key and no network.
//!
//! | To test | Use |
//! |---|---|
//! | Your tools, approvals and handling of outcomes | [`Agent::fake`](crate::Agent::fake), which needs no process |
//! | What the real CLI does with your settings | [`MockModel`] |
//! | Whether an agent of your choice keeps the contract | [`conformance`] |
//! | What happens when an actor fails | [`inject`] |
//!
//! The fake and the mock both play a [`Script`].
//!
//! ```
//! use steerage::{Agent, Runtime, testing::{Script, Step}};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let script = Script::new().on("order", [Step::say("It has shipped.")]);
//! let dir = tempfile::tempdir()?;
//! let runtime = Runtime::builder(dir.path()).agent("support", Agent::fake(script)).start().await?;
//! let message = runtime.session("test")?.send("Where is order 7?").await?;
//! assert_eq!(message.reply().await?.output, "It has shipped.");
//! # Ok(()) }
//! ```

pub mod conformance;
mod fake;
mod faults;
mod mock_model;
mod script;

pub use self::{
    fake::serve_stdio,
    faults::{Fault, inject},
    mock_model::{MockModel, ModelRequest},
    script::{Script, Step},
};
