//! The shim: MCP on stdio, passed on to the door, for an agent that cannot reach a URL.
//!
//! Like the keeper, it is the host's own executable, taken over before `main`. All of it blocks.

use std::{
    convert::Infallible,
    env,
    fmt::Display,
    io::{self, BufRead, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::protocol::{
    launch::Doorway,
    ndjson::{self, Framer, Line, MAX_LINE_BYTES},
};

pub(super) const ADDRESS: &str = "STEERAGE_DOOR";
const TOKEN: &str = "STEERAGE_DOOR_TOKEN";
/// Where a sandbox has the host's executable.
pub(super) const CONFINED_PROGRAM: &str = "/run/steerage/program";
const MAX_OPEN_REQUESTS: usize = 256;
/// How often a long call shows its client that it is alive.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long open requests may still be answered after stdin has ended.
const LAST_ANSWERS: Duration = Duration::from_millis(500);
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;

/// Both ways to the door at `address`.
pub(crate) fn doorway(address: SocketAddr, token: &str, is_confined: bool) -> io::Result<Doorway> {
    // On Linux this path still works after a deploy has replaced the file.
    let program = match cfg!(target_os = "linux") {
        _ if is_confined => CONFINED_PROGRAM.into(),
        true => format!("/proc/{}/exe", std::process::id()),
        false => env::current_exe()?.to_string_lossy().into(),
    };
    let shim = (program, [(ADDRESS, address.to_string()), (TOKEN, token.into())]);
    Ok(Doorway { url: format!("http://{address}/mcp"), token: token.into(), shim })
}

/// Returns when stdin ends.
pub(super) fn serve() -> io::Result<()> {
    let [address, token] = [ADDRESS, TOKEN].map(|name| env::var(name).unwrap_or_default());
    let (open, all_answered) = mpsc::channel();
    let (shim, mut lines) = (Shim { address, token, open: Arc::new(open) }, Framer::new(MAX_LINE_BYTES));
    let mut stdin = io::stdin().lock();
    while let chunk @ [_, ..] = stdin.fill_buf()? {
        let length = chunk.len();
        lines.push(chunk, |line| shim.pass_on(line));
        stdin.consume(length);
    }
    lines.finish(|line| shim.pass_on(line));
    drop(shim);
    let _ = all_answered.recv_timeout(LAST_ANSWERS);
    Ok(())
}

struct Shim {
    address: String,
    token: String,
    /// Each request's thread holds a clone, which makes this their count.
    open: Arc<mpsc::Sender<Infallible>>,
}

impl Shim {
    /// It sends here and not in a thread, so that messages keep their order.
    fn pass_on(&self, line: Line<'_>) {
        let line = match line {
            Line::Whole(line) if line.trim_ascii().is_empty() => return,
            Line::Whole(line) => ndjson::repair(line),
            Line::Oversized => return print_error(&Value::Null, PARSE_ERROR, "the line is over 64 MiB"),
        };
        let Ok(message @ Value::Object(_)) = serde_json::from_str(&line) else {
            return print_error(&Value::Null, PARSE_ERROR, "the line is no JSON object");
        };
        let Some(id) = message.get("id").filter(|_| message.get("method").is_some()).cloned() else {
            return drop(post(&self.address, &self.token, line.as_bytes()));
        };
        let progress_token = message["params"]["_meta"].get("progressToken").cloned();
        let started = if Arc::strong_count(&self.open) > MAX_OPEN_REQUESTS {
            Err(io::Error::other("too many requests are open"))
        } else {
            send(&self.address, &self.token, line.as_bytes()).and_then(|socket| {
                let (id, open) = (id.clone(), self.open.clone());
                thread::Builder::new().spawn(move || {
                    print_answer(&id, show_progress(&socket, progress_token).and_then(|()| answer(socket)));
                    drop(open);
                })
            })
        };
        if let Err(cause) = started {
            print_answer(&id, Err(cause));
        }
    }
}

/// Until the door begins to answer, so that a client which times its calls keeps waiting.
fn show_progress(socket: &TcpStream, token: Option<Value>) -> io::Result<()> {
    let Some(token) = token else { return Ok(()) };
    socket.set_read_timeout(Some(HEARTBEAT))?;
    let is_silent =
        |_: &u64| socket.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    (0..).take_while(is_silent).for_each(|nth| print(progress(&token, nth)));
    socket.set_read_timeout(None)
}

/// MCP's notice that a long call is alive.
pub(crate) fn progress(token: &Value, nth: u64) -> Value {
    let params = json!({"progressToken": token, "progress": nth});
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
}

fn print_answer(id: &Value, answer: io::Result<String>) {
    match answer {
        // A request that was cancelled has no answer.
        Ok(line) if line.is_empty() => {}
        Ok(line) => print(line),
        Err(cause) => {
            print_error(id, INTERNAL_ERROR, &format!("the host's tools cannot be reached: {cause}"))
        }
    }
}

fn print_error(id: &Value, code: i32, message: &str) {
    print(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}));
}

fn print(line: impl Display) {
    let _ = writeln!(io::stdout().lock(), "{line}");
}

/// The body of the door's answer.
pub(crate) fn post(address: &str, token: &str, message: &[u8]) -> io::Result<String> {
    answer(send(address, token, message)?)
}

fn send(address: &str, token: &str, message: &[u8]) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect(address)?;
    let head = format!(
        "POST /mcp HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n",
        message.len()
    );
    socket.write_all(&[head.as_bytes(), message].concat())?;
    Ok(socket)
}

/// In HTTP/1.0 the body is all that follows the head.
fn answer(socket: TcpStream) -> io::Result<String> {
    match io::read_to_string(socket)?.split_once("\r\n\r\n") {
        Some((head, body)) if matches!(head.split(' ').nth(1), Some("200" | "202")) => Ok(body.into()),
        Some((head, body)) => {
            Err(io::Error::other(format!("{} {body}", head.lines().next().unwrap_or_default())))
        }
        None => Err(io::Error::other("the host has gone")),
    }
}
