//! A client of the HTTP API, and a server to point it at: in this process, or the binary.

use std::{process::Stdio, time::Duration};

use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use steerage::{
    Agent, Runtime,
    server::{Server, Token, http_client},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::{Child, Command},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Place, soon};

pub const TOKEN: &str = "the-token-of-the-tests";

pub fn token() -> Token {
    Token::new(TOKEN).unwrap()
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: Option<String>,
    client: reqwest::Client,
}

impl Api {
    pub fn at(url: String) -> Self {
        let client = http_client(&Url::parse(&url).unwrap()).build().unwrap();
        Self { url, token: Some(TOKEN.into()), client }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(Into::into), ..self.clone() }
    }

    /// `line` is like `GET /v1/tree`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let request = self.request(line);
        answer(if body.is_null() { request } else { request.json(&body) }).await
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.call(line, body).await;
        assert!(status < 300, "{line}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// The status and the code, such as `404 unknown_session`.
    pub async fn refusal(&self, line: &str, body: Value) -> String {
        refusal(self.call(line, body).await)
    }

    /// Returns the message's path.
    pub async fn send(&self, session: &str, text: &str) -> String {
        let receipt = self.ok(&format!("POST /v1/sessions/{session}/messages"), json!({"text": text})).await;
        format!("/v1/sessions/{session}/messages/{}", receipt["messageId"].as_str().unwrap())
    }

    pub async fn outcome(&self, message: &str) -> Value {
        self.get(&format!("{message}?wait=60")).await
    }

    pub async fn ask(&self, session: &str, text: &str) -> String {
        let outcome = self.outcome(&self.send(session, text).await).await;
        outcome["output"].as_str().unwrap_or_else(|| panic!("{outcome}")).into()
    }

    pub async fn stream(&self, path: &str, last_id: Option<&str>) -> Stream {
        let request = self.request(&format!("GET {path}")).header("accept", "text/event-stream");
        let response = soon(last_id.iter().fold(request, |it, id| it.header("last-event-id", *id)).send())
            .await
            .unwrap();
        assert_eq!(
            (response.status().as_u16(), &response.headers()["content-type"]),
            (200, &"text/event-stream".parse().unwrap())
        );
        Stream { response, unread: Vec::new(), last_id: last_id.map(Into::into) }
    }

    /// The payload of a session's first event of this type, once there is one.
    pub async fn first(&self, session: &str, wanted: &str) -> Value {
        self.stream(&format!("/v1/sessions/{session}/events"), None).await.next_of(wanted).await["payload"]
            .take()
    }
}

pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = soon(request.send()).await.unwrap();
    let status = response.status().as_u16();
    let expected = if status < 400 { "application/json" } else { "application/problem+json" };
    assert_eq!(response.headers()["content-type"], expected, "{status}");
    (status, response.json().await.unwrap())
}

pub fn refusal((status, problem): (u16, Value)) -> String {
    assert!(problem["status"] == status && problem["detail"].is_string(), "{status} {problem}");
    format!("{status} {}", problem["code"].as_str().unwrap())
}

pub struct Stream {
    response: Response,
    unread: Vec<u8>,
    pub last_id: Option<String>,
}

impl Stream {
    /// The lines up to a blank one. `None` at an orderly end, and a panic at any other.
    pub async fn frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") {
                return Some(String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap());
            }
            self.unread.extend(soon(self.response.chunk()).await.unwrap()?);
        }
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let frame = self.frame().await?;
            let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
            self.last_id = field("id: ").map(Into::into).or(self.last_id.take());
            if let Some(data) = field("data: ") {
                return Some(serde_json::from_str(data).unwrap());
            }
        }
    }

    pub async fn next_of(&mut self, wanted: &str) -> Value {
        loop {
            let event = self.next().await.expect("the stream ended");
            if event["type"] == wanted {
                return event;
            }
        }
    }
}

/// A server in this process.
pub struct Served {
    pub api: Api,
    pub runtime: Runtime,
    pub task: AbortOnDropHandle<()>,
}

impl Place {
    pub async fn serve(&self, agent: Agent) -> Served {
        self.serve_within(agent, Duration::from_secs(30)).await
    }

    pub async fn serve_within(&self, agent: Agent, client_timeout: Duration) -> Served {
        let (runtime, listener) =
            (self.start(agent).await.0, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let api = Api::at(format!("http://{}", listener.local_addr().unwrap()));
        let server = Server::new(runtime.clone(), token()).client_timeout(client_timeout);
        Served { api, runtime, task: AbortOnDropHandle::new(tokio::spawn(server.serve(listener))) }
    }
}

/// Starts a `steerage serve`, and waits until it is ready.
pub async fn launch(command: &mut Command) -> (Child, Api) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = soon(BufReader::new(child.stdout.as_mut().unwrap()).lines().next_line()).await.unwrap();
    match line.as_ref().and_then(|line| line.strip_prefix("listening on ")) {
        Some(url) => (child, Api::at(url.into())),
        None => panic!("{line:?} {:?}", super::process::finish(child).await),
    }
}
