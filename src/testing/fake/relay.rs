//! Puts another wire before the player. The Claude harness turns the player's lines into neutral frames, and a
//! [`Face`] words those as its own agent would.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, duplex},
    sync::mpsc,
    task::{JoinSet, spawn_blocking},
};

use super::{PIPE_BYTES, link, play};
use crate::{
    harness::{Claude, Harness, Output},
    machine::shim,
    protocol::{
        frame::{Command, Frame, Request},
        launch::Opening,
        ndjson::Line,
        settings::Settings,
    },
    testing::Script,
};

pub(super) trait Face: Send {
    /// Takes a message from the host.
    fn hear(&mut self, message: &Value, desk: &mut Desk);

    /// Takes a frame from the player.
    fn tell(&mut self, frame: Frame, desk: &mut Desk);

    /// A call is about to be answered.
    fn before_answer(&mut self, _: &mut Desk) {}
}

/// What a face has decided.
pub(super) struct Desk {
    home: PathBuf,
    /// The conversation, once it is open.
    pub id: Option<String>,
    /// The host's MCP server, in ACP's form.
    pub server: Value,
    pub to_host: Vec<Value>,
    pub to_player: Vec<Command>,
}

impl Desk {
    /// Opens that conversation, or a new one, and says whether it could.
    pub(super) fn open(&mut self, id: Option<&str>) -> bool {
        let name = id.map_or_else(|| format!("fake_{:016x}", rand::random::<u64>()), Into::into);
        let transcript = self.home.join(format!("{name}.jsonl"));
        self.id = if id.is_some() { transcript.exists() } else { fs::write(transcript, "").is_ok() }
            .then_some(name);
        self.id.is_some()
    }
}

pub(super) async fn serve(
    mut face: Box<dyn Face>,
    script: Script,
    home: PathBuf,
    (stdin, stdout, stderr): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin),
) -> u8 {
    let mut desk = Desk {
        home: home.clone(),
        id: None,
        server: Value::Null,
        to_host: Vec::new(),
        to_player: Vec::new(),
    };
    let (lines, to_write) = mpsc::channel(256);
    let work = async move {
        let mut from_host = BufReader::new(stdin).lines();
        while desk.id.is_none() {
            let Ok(Some(line)) = from_host.next_line().await else { return 0 };
            face.hear(&serde_json::from_str(&line).unwrap_or_default(), &mut desk);
            flush(&mut desk, &lines).await;
        }
        let ((mut to_player, its_stdin), (from_player, its_stdout)) =
            (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
        let args = [format!("--resume={}", desk.id.as_deref().unwrap_or_default()).into()];
        let relay = async move {
            let (mut from_player, mut out, mut calls) =
                (BufReader::new(from_player).lines(), Output::default(), JoinSet::new());
            let (_, mut codec) = Claude.open(&Settings::new("fake"), Opening::bare(Path::new("")), &mut out);
            loop {
                desk.to_player.drain(..).for_each(|command| codec.encode(command, &mut out));
                let _ = to_player.write_all(&std::mem::take(&mut out.bytes)).await;
                flush(&mut desk, &lines).await;
                tokio::select! {
                    line = from_host.next_line() => match line {
                        Ok(Some(line)) => face.hear(&serde_json::from_str(&line).unwrap_or_default(), &mut desk),
                        _ => return true,
                    },
                    line = from_player.next_line() => match line {
                        Ok(Some(line)) => codec.decode(Line::Whole(line.as_bytes()), &mut out),
                        _ => return false,
                    },
                    Some(Ok(answer)) = calls.join_next() => {
                        face.before_answer(&mut desk);
                        desk.to_player.push(Command::Mcp(answer));
                    }
                }
                for frame in std::mem::take(&mut out.frames) {
                    match frame {
                        Frame::Request(Request::Mcp(message)) => {
                            _ = calls.spawn(ask(desk.server.clone(), message))
                        }
                        Frame::Diagnostic(line) => _ = lines.send(line).await,
                        frame => face.tell(frame, &mut desk),
                    }
                }
            }
        };
        let mut player = std::pin::pin!(futures::future::maybe_done(play(
            script,
            Some(home),
            &args,
            (its_stdin, its_stdout, stderr)
        )));
        let playing = async {
            player.as_mut().await;
            std::future::pending().await
        };
        let has_host_left = tokio::select! { left = relay => left, never = playing => never };
        if has_host_left { 0 } else { player.take_output().unwrap_or(1) }
    };
    tokio::join!(work, link::write(to_write, stdout)).0
}

async fn flush(desk: &mut Desk, lines: &mpsc::Sender<String>) {
    for message in std::mem::take(&mut desk.to_host) {
        let _ = lines.send(message.to_string()).await;
    }
}

async fn ask(server: Value, message: Value) -> Value {
    let (id, line) = (message["id"].clone(), format!("{message}\n"));
    let answer = match server["url"].as_str() {
        Some(url) => {
            let address = url.trim_start_matches("http://").trim_end_matches("/mcp").to_owned();
            let token = server["headers"][0]["value"].as_str().unwrap_or_default().replace("Bearer ", "");
            spawn_blocking(move || shim::post(&address, &token, line.as_bytes()))
                .await
                .map_err(io::Error::from)
                .flatten()
        }
        None => ask_on_stdio(&server, &line).await,
    };
    let answer = answer.and_then(|text| Ok(serde_json::from_str(&text)?));
    answer.unwrap_or_else(|error| json!({"id": id, "error": {"message": error.to_string()}}))
}

async fn ask_on_stdio(server: &Value, line: &str) -> io::Result<String> {
    let pairs = server["env"].as_array().into_iter().flatten();
    let mut command = tokio::process::Command::new(server["command"].as_str().unwrap_or_default());
    command.envs(pairs.filter_map(|pair| pair["name"].as_str().zip(pair["value"].as_str())));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (stdin, stdout) = child.stdin.as_mut().zip(child.stdout.as_mut()).ok_or(io::ErrorKind::BrokenPipe)?;
    stdin.write_all(line.as_bytes()).await?;
    Ok(BufReader::new(stdout).lines().next_line().await?.unwrap_or_default())
}
