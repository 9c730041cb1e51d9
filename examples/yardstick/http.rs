//! `steerage serve` as the host: a POST for each message, and one event stream for each conversation.

use std::process::Stdio;

use reqwest::{Client, Response};
use serde_json::{Value, json};
use steerage::{Event, MessageId, server::http_client};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Host, Result};

const TOKEN: &str = "yardstick";

pub(crate) struct Server {
    process: Child,
    url: String,
    client: Client,
}

impl Server {
    pub(crate) async fn start(binary: &str, agent: &str) -> Result<Self> {
        let config =
            format!("data_dir = 'state'\nmax_active = 1000\n[agents.default]\ncommand = [{agent:?}]\n");
        std::fs::write("steerage.toml", config)?;
        let mut command = Command::new(binary);
        command.args(["serve", "--listen=127.0.0.1:0"]).env("STEERAGE_TOKEN", TOKEN);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let line = BufReader::new(process.stdout.take().ok_or("no stdout")?).lines().next_line().await?;
        let url = line.ok_or("the server did not start")?.replace("listening on ", "");
        Ok(Self { process, client: http_client(&url.parse()?).build()?, url })
    }
}

impl Host for Server {
    fn pid(&self) -> u32 {
        self.process.id().unwrap_or_default()
    }

    async fn open(&self, number: usize) -> Result<super::Conversation> {
        let (client, url) = (self.client.clone(), format!("{}/v1/sessions/conversation-{number}", self.url));
        let request =
            client.get(format!("{url}/events")).bearer_auth(TOKEN).header("accept", "text/event-stream");
        let stream = request.send().await?.error_for_status()?;
        Ok(super::Conversation::Http(Box::new(Conversation { client, url, stream, unread: Vec::new() })))
    }
}

pub(crate) struct Conversation {
    client: Client,
    url: String,
    stream: Response,
    unread: Vec<u8>,
}

impl Conversation {
    pub(crate) async fn send(&mut self, prompt: &str) -> Result<MessageId> {
        let request = self.client.post(format!("{}/messages", self.url)).bearer_auth(TOKEN);
        let receipt: Value =
            request.json(&json!({"text": prompt})).send().await?.error_for_status()?.json().await?;
        Ok(receipt["messageId"].as_str().unwrap_or_default().parse()?)
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Event>> {
        let mut searched = 0;
        loop {
            let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]).map(|at| searched + at) else {
                searched = self.unread.len();
                let Some(chunk) = self.stream.chunk().await? else { return Ok(None) };
                self.unread.extend(chunk);
                continue;
            };
            let event = self.unread[..end].strip_prefix(b"data: ").map(serde_json::from_slice).transpose()?;
            self.unread.drain(..=end);
            searched = 0;
            if event.is_some() {
                return Ok(event);
            }
        }
    }
}
