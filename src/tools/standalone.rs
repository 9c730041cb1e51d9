//! The bridge on its own: the door, the handler and the shim, with a record in place of a session's log.

use std::{
    fmt,
    fs::{File, Permissions},
    future::ready,
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{ArmedTurn, CallLog, Door, McpSession, ToolError, ToolOutput, Toolbox};
use crate::{
    harness::{Claude, Harness},
    machine::shim,
    protocol::{
        CallId, TurnId,
        frame::{Call, CallResult, Grant, Verdict},
        settings::{HOST_SERVER, Limits},
        wire::BridgedTool,
    },
};

/// Lets a CLI that you start yourself call functions in this process. It needs no [`Runtime`](crate::Runtime).
///
/// Give the CLI [`mcp_config_path`](Self::mcp_config_path), and [`arm`](Self::arm) the bridge for each turn. The server is
/// named `host`. Dropping the bridge closes it.
///
/// ```no_run
/// use steerage::{ToolBridge, ToolUse, wire::BridgedTool};
///
/// # async fn ask() -> Result<(), Box<dyn std::error::Error>> {
/// let bridge = ToolBridge::create([BridgedTool::new("now", "Tells the time", serde_json::json!({"type": "object"}))]).await?;
/// let record = bridge.arm(async |_: ToolUse| Ok("noon"), 10);
/// let mut claude = tokio::process::Command::new("claude");
/// claude.args(["-p", "What time is it?", "--allowedTools", "mcp__host", "--mcp-config"]).arg(bridge.mcp_config_path());
/// claude.status().await?;
/// println!("{:?}", record.tool_results());
/// # Ok(()) }
/// ```
pub struct ToolBridge {
    config: PathBuf,
    names: Vec<String>,
    turns: Arc<Mutex<Turns>>,
    open: Mutex<Option<(Door, AbortOnDropHandle<()>, TempDir)>>,
}

#[derive(Default)]
struct Turns {
    armed: Option<Arc<ArmedTurn>>,
    /// Cancels the calls of every turn since the last disarming.
    ended: CancellationToken,
    /// Those that may have calls running.
    records: Vec<CallRecord>,
}

/// Why there is no [`ToolBridge`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BridgeError {
    /// A tool's name or schema cannot be used.
    #[error("{0}")]
    InvalidTool(String),
    /// Its port or its config could not be made.
    #[error("cannot open the bridge: {0}; check loopback and the temporary directory")]
    Io(#[from] io::Error),
}

impl ToolBridge {
    /// Opens a port on loopback that needs a new token, and writes a config that has the token. A call may take 5 minutes.
    pub async fn create(tools: impl IntoIterator<Item = BridgedTool>) -> Result<Self, BridgeError> {
        Self::with_timeout(tools, Limits::default().tool_timeout).await
    }

    /// Like [`create`](Self::create), with another limit on a call.
    pub async fn with_timeout(
        tools: impl IntoIterator<Item = BridgedTool>,
        timeout: Duration,
    ) -> Result<Self, BridgeError> {
        let toolbox = Arc::new(Toolbox::declared(tools, timeout).map_err(BridgeError::InvalidTool)?);
        let (door, mut messages) = Door::open().await?;
        let (program, env) = shim::doorway(door.address(), door.token(), false)?.shim;
        let env = Map::from_iter(env.map(|(name, value)| (name.into(), value.into())));
        // The bridge times calls itself.
        let server =
            json!({"type": "stdio", "command": program, "args": [], "env": env, "timeout": i32::MAX});
        let (dir, config) =
            spawn_blocking(move || write_config(&json!({"mcpServers": {HOST_SERVER: server}})))
                .await
                .map_err(io::Error::from)??;
        let (names, turns) =
            (toolbox.tools().map(|tool| tool.name().into()).collect(), Arc::<Mutex<Turns>>::default());
        let (server, armed) =
            (McpSession::start(toolbox, Claude.mcp_dialect(), door.replier()), turns.clone());
        let serving = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                server.receive(&message, armed.lock().armed.as_ref());
            }
        }));
        Ok(Self { config, names, turns, open: Mutex::new(Some((door, serving, dir))) })
    }

    /// The absolute path of an MCP config for any client on this host. Whoever can read it can call the tools.
    pub fn mcp_config_path(&self) -> &Path {
        &self.config
    }

    /// In the order in which they were declared.
    pub fn tool_names(&self) -> &[String] {
        &self.names
    }

    /// Starts a turn, in which `executor` runs up to that many calls, and gives its live record. A call that is still running
    /// goes on, and belongs to the turn before.
    pub fn arm<O, F>(
        &self,
        executor: impl Fn(ToolUse) -> F + Send + Sync + 'static,
        max_tool_calls: u32,
    ) -> CallRecord
    where
        O: Into<ToolOutput>,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let (record, mut turns) = (CallRecord { max_tool_calls, calls: Arc::default() }, self.turns.lock());
        let turn = ArmedTurn {
            executor: Some(Box::new(move |call| {
                executor(call.into()).map(|output| output.map(Into::into)).boxed()
            })),
            ..ArmedTurn::apart(Arc::new(record.clone()), max_tool_calls, turns.ended.clone())
        };
        // Until then a call may yet begin, if one has arrived.
        turns.records.retain(|record| Arc::strong_count(&record.calls) > 1);
        turns.records.push(record.clone());
        turns.armed = Some(Arc::new(turn));
        record
    }

    /// Ends the turn. Each running call is dropped and gets an error, and no other runs until the next [`arm`](Self::arm).
    pub fn disarm(&self) {
        let Turns { ended, records, .. } = std::mem::take(&mut *self.turns.lock());
        ended.cancel();
        records.iter().for_each(CallRecord::cut_off);
    }

    /// Disarms it, closes its port and removes its config. Doing that again changes nothing.
    pub async fn close(&self) {
        self.disarm();
        let open = self.open.lock().take();
        if let Some((door, ..)) = open {
            door.close().await;
        }
    }
}

impl Drop for ToolBridge {
    fn drop(&mut self) {
        self.disarm();
    }
}

impl fmt::Debug for ToolBridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolBridge")
            .field("config", &self.config)
            .field("tools", &self.names)
            .finish_non_exhaustive()
    }
}

fn write_config(config: &Value) -> io::Result<(TempDir, PathBuf)> {
    let dir = tempfile::Builder::new()
        .prefix("steerage-bridge-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let path = path::absolute(dir.path().join("mcp.json"))?;
    serde_json::to_writer(File::options().write(true).create_new(true).mode(0o600).open(&path)?, config)?;
    Ok((dir, path))
}

/// One call that a [`ToolBridge`] has been given.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolUse {
    /// Claude Code's own id for it, or else a new one.
    pub id: CallId,
    /// The tool.
    pub name: String,
    /// An object. One that reaches the executor fits the tool's schema.
    pub input: Value,
}

impl From<Call> for ToolUse {
    fn from(Call { id, name, input }: Call) -> Self {
        Self { id, name, input }
    }
}

/// How a [`ToolUse`] ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolResult {
    /// Its id.
    pub tool_use_id: CallId,
    /// The text that the model was given, with `[image]` for each image.
    pub content: String,
    /// Whether it failed, was refused or was cut off.
    pub is_error: bool,
}

/// The calls of one turn, those too that did not run. It grows as they come.
#[derive(Debug, Clone)]
pub struct CallRecord {
    max_tool_calls: u32,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Debug, Default)]
struct Calls {
    uses: Vec<ToolUse>,
    results: Vec<ToolResult>,
    open: Vec<CallId>,
    has_ended: bool,
}

impl CallRecord {
    /// The turn's budget.
    pub fn max_tool_calls(&self) -> u32 {
        self.max_tool_calls
    }

    /// So far, in the order of their arrival.
    pub fn tool_uses(&self) -> Vec<ToolUse> {
        self.calls.lock().uses.clone()
    }

    /// So far, in the order in which they ended.
    pub fn tool_results(&self) -> Vec<ToolResult> {
        self.calls.lock().results.clone()
    }

    fn cut_off(&self) {
        let mut calls = self.calls.lock();
        calls.has_ended = true;
        for id in std::mem::take(&mut calls.open) {
            calls.add_result(id, CallResult::cut_off());
        }
    }
}

impl Calls {
    fn add_result(&mut self, tool_use_id: CallId, CallResult { content, is_error, .. }: CallResult) {
        self.results.push(ToolResult { tool_use_id, content, is_error });
    }
}

impl CallLog for CallRecord {
    fn begin(&self, _: &TurnId, call: Call, _: bool) -> BoxFuture<'static, Verdict> {
        let mut calls = self.calls.lock();
        if calls.has_ended {
            return ready(Err("The call was not run, because its turn is over.".into())).boxed();
        }
        calls.open.push(call.id.clone());
        calls.uses.push(call.into());
        ready(Ok(Grant::default())).boxed()
    }

    fn end(&self, call_id: CallId, result: CallResult) -> BoxFuture<'static, ()> {
        let mut calls = self.calls.lock();
        if calls.open.extract_if(.., |open| *open == call_id).next().is_some() {
            calls.add_result(call_id, result);
        }
        ready(()).boxed()
    }
}
