//! The HTTP API, and tools at URLs. It uses only the crate's public API, so each rule stands once.
//!
//! ```no_run
//! use steerage::{Runtime, server::{Server, Token}};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = Runtime::builder("./state").start().await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:7433").await?;
//! Server::new(runtime, Token::stored_in("./state")?).serve(listener).await;
//! # Ok(()) }
//! ```

mod access;
mod connections;
mod extract;
mod openapi;
mod problem;
mod reply;
mod route;
mod routes;
mod token;
mod url_tool;

use std::{sync::Arc, time::Duration};

use tokio::net::TcpListener;

pub use self::{
    token::{Token, TokenError},
    url_tool::{UrlTool, UrlToolError},
};
use crate::Runtime;
#[doc(hidden)]
pub use crate::machine::relay::http_client;

/// Serves a [`Runtime`] over HTTP/1.1.
#[derive(Debug)]
#[must_use]
pub struct Server {
    runtime: Runtime,
    token: Token,
    client_timeout: Duration,
}

/// What every handler gets.
type App = Arc<Server>;

impl Server {
    /// A server that admits the holders of `token`, and of the narrower tokens that are made from it.
    pub fn new(runtime: Runtime, token: Token) -> Self {
        Self { runtime, token, client_timeout: Duration::from_secs(30) }
    }

    /// How long a client may take over a request's head, fall behind with its body, or leave an answer unread,
    /// before it is cut off. A quiet stream gets a keep-alive at half of this. The default is 30 seconds.
    pub fn client_timeout(self, timeout: Duration) -> Self {
        Self { client_timeout: timeout.clamp(Duration::from_millis(2), Duration::from_hours(24)), ..self }
    }

    /// Serves until the runtime has [shut down](Runtime::shutdown), and then ends each stream in order. While
    /// turns drain, all but new messages is still served. Dropping the future drops every connection.
    pub async fn serve(self, listener: TcpListener) {
        let app = Arc::new(self);
        connections::serve(listener, route::router(routes::all()).with_state(app.clone()), &app).await;
    }
}

/// The OpenAPI 3.1 document of the API.
pub fn openapi() -> &'static serde_json::Value {
    static DOCUMENT: std::sync::LazyLock<serde_json::Value> =
        std::sync::LazyLock::new(|| openapi::document(&routes::all()));
    &DOCUMENT
}
