//! A scripted stand-in for Anthropic's Messages API and OpenAI's Responses API, on loopback.

mod history;
mod messages;
mod reply;
mod responses;

use std::{
    collections::{HashSet, VecDeque},
    io,
    net::Ipv4Addr,
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::HeaderMap,
    response::Response,
    routing::post,
    serve::ListenerExt,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::history::History;
use super::{Script, Step};
use crate::runtime::Agent;

const KEPT_REQUESTS: usize = 64;
const MAX_REQUEST_BYTES: usize = 128 << 20;

/// A model that plays a [`Script`], so that a real agent runs with no key and no network.
///
/// It stops listening when it is dropped. By default a reply reports 100 input and 10 output tokens.
///
/// ```no_run
/// use steerage::{Agent, Runtime, testing::{MockModel, Script}};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let model = MockModel::start(Script::new()).await?;
/// let runtime = Runtime::builder("state").agent("coder", model.connect(Agent::claude())).start().await?;
/// let message = runtime.session("test")?.send(r#"[[tool shell {"command": "pwd"}]]"#).await?;
/// assert!(message.reply().await?.output.starts_with("tool result: /"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MockModel {
    url: String,
    model: Arc<Model>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

/// A request that a [`MockModel`] got.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ModelRequest {
    /// Its `x-api-key` or `authorization` header.
    pub credential: Option<String>,
    /// Its body, with `system`, `messages`, `tools` and the rest.
    pub body: Value,
}

#[derive(Debug)]
struct Model {
    script: Script,
    requests: Mutex<VecDeque<ModelRequest>>,
    /// The text and the place of each `Once` that has been played.
    spent: Mutex<HashSet<(String, usize)>>,
}

impl MockModel {
    /// Listens on a free port of `127.0.0.1`.
    pub async fn start(script: Script) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let model = Arc::new(Model { script, requests: Mutex::default(), spent: Mutex::default() });
        let routes = Router::new()
            .route("/v1/messages", post(answer))
            .route("/messages", post(answer))
            .route("/responses", post(answer))
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = tokio::spawn(axum::serve(listener, routes.with_state(model.clone())).into_future());
        Ok(Self { url, model, _server: AbortOnDropHandle::new(server) })
    }

    /// The value for `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Points an agent here, with a dummy key in place of any credential of the host's.
    pub fn connect(&self, agent: Agent) -> Agent {
        connect(agent, &self.url)
    }

    /// The last 64 requests, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.model.requests.lock().iter().cloned().collect()
    }
}

/// It sets the variables that the agent's harness knows, or for an ACP agent that has none, Anthropic's.
pub(super) fn connect(agent: Agent, url: &str) -> Agent {
    let (harness, settings) = (agent.harness.clone(), agent.settings.clone());
    let key = harness.credentials(&settings).first().copied().unwrap_or("ANTHROPIC_API_KEY");
    let base_url = harness.host_variables(&settings).first().copied().unwrap_or("ANTHROPIC_BASE_URL");
    agent.env(base_url, url).env(key, "mock-model-dummy-key").env("NO_PROXY", "127.0.0.1")
}

async fn answer(State(model): State<Arc<Model>>, headers: HeaderMap, Json(body): Json<Value>) -> Response {
    let history = History::read(&body);
    // Some agents also ask for a title, in a request that repeats the user's words.
    let wants_title = body["tools"].get(0).is_none()
        && body["output_config"]["format"]["schema"]["properties"]["title"].is_object();
    let steps =
        if wants_title { vec![Step::say(r#"{"title": "Scripted"}"#)] } else { model.next_steps(&history) };
    let response = match body.get("input") {
        Some(_) => {
            reply::respond(steps, &body, |events, steps| responses::write(events, steps, history.given))
        }
        None => messages::respond(steps, history.given, &body),
    };
    let credential = headers.get("x-api-key").or(headers.get("authorization"));
    let credential = credential.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let mut requests = model.requests.lock();
    if requests.len() == KEPT_REQUESTS {
        requests.pop_front();
    }
    requests.push_back(ModelRequest { credential, body });
    response
}

impl Model {
    /// A call ends a reply, so the number of calls since the prompt says how far the script has got.
    fn next_steps(&self, history: &History) -> Vec<Step> {
        let prompt = history.given.last().map_or("", String::as_str);
        let script = Vec::from_iter(self.script.steps(prompt).into_iter().enumerate());
        let mut replies = script.split_inclusive(|(_, step)| matches!(step, Step::Call(..)));
        let Some(steps) = replies.nth(history.calls_since_prompt) else {
            return vec![Step::Say(format!("tool result: {}", history.last_result))];
        };
        let unwrap = |(place, step): &(usize, Step)| match step {
            Step::Once(inner) => self.spent.lock().insert((prompt.into(), *place)).then(|| (**inner).clone()),
            step => Some(step.clone()),
        };
        steps.iter().filter_map(unwrap).collect()
    }
}
