//! A tool that the host gives to an agent.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::{CallId, Image, Labels, SessionId, TurnId, policy::Reach, wire::BridgedTool};

/// Any error. The model is given its message.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

type Handler = dyn Fn(Value, ToolCall) -> BoxFuture<'static, Result<ToolOutput, ToolError>> + Send + Sync;

/// A Rust function that an agent can call.
///
/// The input is checked against the schema before the function runs. An error, a panic or a timeout
/// becomes an error result for the model, and the turn goes on. When the turn ends or the agent gives up on
/// the call, the function's future is dropped.
///
/// ```
/// use steerage::{Tool, ToolCall, schemars};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The order's number.
///     order: u32,
/// }
///
/// let lookup = Tool::new("lookup", "Finds an order", |input: Lookup, call: ToolCall| async move {
///     Ok(format!("Order {} of {} has shipped.", input.order, call.metadata["customer"]))
/// });
/// assert_eq!(lookup.name(), "lookup");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) schema: Value,
    pub(super) timeout: Option<Duration>,
    pub(super) is_deferrable: bool,
    pub(super) is_idempotent: bool,
    /// What to do instead, for a model whose input breaks the schema.
    pub(super) advice: Option<&'static str>,
    /// A built-in tool whose rules hold for this one too.
    pub(super) ruled_as: Option<(&'static str, Reach)>,
    pub(super) handler: Arc<Handler>,
}

impl Tool {
    /// A tool whose schema comes from its input's type, which must be a struct or a map.
    ///
    /// The name may hold ASCII letters, digits, `_` and `-`.
    pub fn new<I, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(I, ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Into<ToolOutput>,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        Self::with_schema(name, description, schemars::schema_for!(I).to_value(), run)
    }

    /// A tool with a JSON Schema of your own. Its input may be a [`Value`].
    pub fn with_schema<I, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        run: impl Fn(I, ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned,
        O: Into<ToolOutput>,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let handler = move |input, call| {
            let running = serde_json::from_value(input).map(|input| run(input, call));
            async { Ok(running.map_err(|error| format!("The input is invalid: {error}"))?.await?.into()) }
                .boxed()
        };
        Self {
            name: name.into(),
            description: description.into(),
            schema,
            timeout: None,
            is_deferrable: false,
            is_idempotent: false,
            advice: None,
            ruled_as: None,
            handler: Arc::new(handler),
        }
    }

    /// How long a call may run, in place of the agent's `tool_timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets a call end with [`ToolOutput::deferred`], and take its result from
    /// [`Runtime::complete_call`](crate::Runtime::complete_call), even while the function still runs.
    pub fn deferrable(self) -> Self {
        Self { is_deferrable: true, ..self }
    }

    /// Says that a second run of a call with the same id does no harm. A call that a crash or a shutdown cuts
    /// off is then run again, where otherwise the agent is told that its outcome is unknown.
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// One with no function of its own.
    pub(super) fn declared(BridgedTool { name, description, mut input_schema }: BridgedTool) -> Self {
        // Claude Code drops a tool whose schema does not say so.
        input_schema.entry("type").or_insert_with(|| "object".into());
        Self::with_schema(name, description, input_schema.into(), async |_: Value, _| {
            Err::<ToolOutput, _>("Nothing runs this tool.".into())
        })
    }

    pub(crate) fn advising(self, advice: &'static str) -> Self {
        Self { advice: Some(advice), ..self }
    }

    pub(crate) fn ruled_as(self, builtin: &'static str, reach: Reach) -> Self {
        Self { ruled_as: Some((builtin, reach)), ..self }
    }

    /// The name that policies and events use.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Who is calling. It comes from the runtime, never from the model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id in this call's events. Use it as the idempotency key of a side effect.
    pub id: CallId,
    /// The session that calls.
    pub session_id: SessionId,
    /// The turn that calls.
    pub turn_id: TurnId,
    /// The metadata of the message that opened the turn, or null.
    pub metadata: Arc<Value>,
    /// The session's labels, as they were when the turn's generation began.
    pub labels: Arc<Labels>,
    /// How long the call may run.
    pub timeout: Duration,
}

/// A tool's error which says that its credential was refused. Besides failing the call, it logs
/// `tool.auth_needed`, since the model cannot mend that.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AuthNeeded(pub String);

/// A tool's error after which its side effect may or may not have happened, such as a lost connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0} The call's outcome is unknown.")]
pub struct OutcomeUnknown(pub String);

/// What a tool gives the model: text, JSON or images.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct ToolOutput {
    pub(super) text: String,
    pub(super) images: Vec<Image>,
    pub(super) is_deferred: bool,
}

impl ToolOutput {
    /// No result yet, from a [`deferrable`](Tool::deferrable) tool. The call stays open until
    /// `result_timeout`, through restarts too, and meanwhile the turn parks.
    pub fn deferred() -> Self {
        Self { is_deferred: true, ..Self::default() }
    }

    /// Its text.
    pub(crate) fn into_text(self) -> String {
        self.text
    }

    /// Adds an image after the text.
    pub fn image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&str> for ToolOutput {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Value> for ToolOutput {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => text.into(),
            other => other.to_string().into(),
        }
    }
}

impl From<Image> for ToolOutput {
    fn from(image: Image) -> Self {
        Self::default().image(image)
    }
}
