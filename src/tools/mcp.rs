//! The one MCP handler, and a way into it for messages that arrive on an agent's own wire.

use std::{convert::Infallible, future::ready, sync::Arc};

use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ClientJsonRpcMessage, ContentBlock,
        Implementation, ListToolsResult, MetaObject, PaginatedRequestParams, ServerCapabilities,
        ServerConfig, ServerJsonRpcMessage,
    },
    service::{RequestContext, RunningService},
    transport::Transport,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::{ArmedTurn, ToolOutput, Toolbox};
use crate::{
    harness::McpDialect,
    protocol::{CallId, frame::Call, settings::HOST_SERVER, storable},
};

/// Messages that the server has not looked at yet. It takes each at once, so this is never near.
const BACKLOG: usize = 4_096;

type Reply = Arc<dyn Fn(Value) + Send + Sync>;

/// The MCP server of one agent process. Dropping it cancels its calls.
pub(crate) struct McpSession {
    inbound: mpsc::Sender<Box<ClientJsonRpcMessage>>,
    reply: Reply,
    service: RunningService<RoleServer, Handler>,
}

impl McpSession {
    pub(crate) fn start(
        toolbox: Arc<Toolbox>,
        dialect: McpDialect,
        reply: impl Fn(Value) + Send + Sync + 'static,
    ) -> Self {
        let (inbound, receiver) = mpsc::channel(BACKLOG);
        let reply: Reply = Arc::new(reply);
        let transport = Relay { inbound: receiver, reply: reply.clone() };
        let service =
            rmcp::service::serve_directly(Handler { toolbox: Mutex::new(toolbox), dialect }, transport, None);
        Self { inbound, reply, service }
    }

    /// Serves other tools from now on, and tells the agent to list them.
    pub(crate) fn replace_tools(&self, toolbox: Arc<Toolbox>) {
        *self.service.service().toolbox.lock() = toolbox;
        (self.reply)(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
    }

    pub(crate) fn receive(&self, message: &Value, armed: Option<&Arc<ArmedTurn>>) {
        let delivered = ClientJsonRpcMessage::deserialize(message)
            .map_err(|error| error.to_string())
            .and_then(|mut it| {
                if let Some(armed) = armed {
                    it.insert_extension(armed.clone());
                }
                self.inbound.try_send(Box::new(it)).map_err(|error| error.to_string())
            });
        if let (Err(problem), Some(id)) = (delivered, message.get("id")) {
            (self.reply)(
                json!({"jsonrpc": "2.0", "id": id, "error": ErrorData::invalid_request(problem, None)}),
            );
        }
    }
}

struct Relay {
    inbound: mpsc::Receiver<Box<ClientJsonRpcMessage>>,
    reply: Reply,
}

impl Transport<RoleServer> for Relay {
    type Error = Infallible;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Infallible>> + 'static {
        (self.reply)(json!(message));
        ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.inbound.recv().await.map(|message| *message)
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

struct Handler {
    toolbox: Mutex<Arc<Toolbox>>,
    dialect: McpDialect,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new(HOST_SERVER, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let meta =
            Map::from_iter(self.dialect.large_results.map(|(key, limit)| (key.to_owned(), limit.into())));
        let toolbox = self.toolbox.lock().clone();
        let listed = toolbox.tools().map(|tool| {
            let schema = tool.schema.as_object().cloned().unwrap_or_default();
            rmcp::model::Tool::new(tool.name.clone(), tool.description.clone(), schema)
                .with_meta(MetaObject(meta.clone()))
        });
        Ok(ListToolsResult::with_all_items(listed.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let id = match self.dialect.call_id_key.and_then(|key| context.meta.get(key)?.as_str()) {
            Some(id) => CallId::unchecked(id),
            None => CallId::unchecked(format!("call_{:032x}", rand::random::<u128>())),
        };
        let call = Call {
            id,
            name: request.name.into(),
            input: storable(request.arguments.unwrap_or_default().into()),
        };
        let toolbox = self.toolbox.lock().clone();
        let outcome = match context.extensions.get::<Arc<ArmedTurn>>() {
            Some(turn) => turn.call(&toolbox, call, &context.ct).await,
            None => Err("No tool call is expected now, because no turn is running.".into()),
        };
        Ok(match outcome {
            Ok(output) => CallToolResult::success(blocks(output)),
            Err(message) => CallToolResult::error(vec![ContentBlock::text(message)]),
        }
        .into())
    }
}

fn blocks(ToolOutput { text, images, .. }: ToolOutput) -> Vec<ContentBlock> {
    let text = (!text.is_empty()).then(|| ContentBlock::text(text));
    text.into_iter()
        .chain(images.into_iter().map(|image| ContentBlock::image(image.data, image.media_type)))
        .collect()
}
