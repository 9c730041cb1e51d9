//! The shim: MCP on stdio, passed on to the door, for an agent that cannot reach a URL.
//!
//! Like the keeper, it is the host's own executable, taken over before `main`. All of it blocks.

use std::{
    env,
    io::{self, BufRead, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    thread,
};

use serde_json::{Value, json};

use crate::protocol::{launch::Doorway, ndjson::MAX_LINE_BYTES};

pub(super) const ADDRESS: &str = "STEERAGE_DOOR";
const TOKEN: &str = "STEERAGE_DOOR_TOKEN";
/// Where a sandbox has the host's executable.
pub(super) const CONFINED_PROGRAM: &str = "/run/steerage/program";
const MAX_OPEN_REQUESTS: usize = 256;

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
    // Each request's thread holds a clone, which makes this their count.
    let door = Arc::new([ADDRESS, TOKEN].map(|name| env::var(name).unwrap_or_default()));
    loop {
        let mut line = Vec::new();
        if io::stdin().lock().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let (message, door) = (serde_json::from_slice::<Value>(&line).unwrap_or_default(), door.clone());
        let Some(id) = message.get("id").filter(|_| message.get("method").is_some()).cloned() else {
            // Here and not in a thread, so that it stays ahead of the next request.
            let _ = post(&door[0], &door[1], &line);
            continue;
        };
        if Arc::strong_count(&door) > MAX_OPEN_REQUESTS {
            print(&id, Err(io::Error::other("too many requests are open")));
        } else {
            thread::Builder::new().spawn(move || print(&id, post(&door[0], &door[1], &line)))?;
        }
    }
}

fn print(id: &Value, answer: io::Result<String>) {
    let line = answer.unwrap_or_else(|cause| {
        let error =
            json!({"code": -32603, "message": format!("the host's tools cannot be reached: {cause}")});
        json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
    });
    // A request that was cancelled has no answer.
    if !line.is_empty() {
        let _ = writeln!(io::stdout().lock(), "{line}");
    }
}

/// The body of the door's answer. In HTTP/1.0 that is all which follows the head.
pub(crate) fn post(address: &str, token: &str, message: &[u8]) -> io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    let head = format!(
        "POST /mcp HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n",
        message.len()
    );
    socket.write_all(&[head.as_bytes(), message].concat())?;
    let answer = io::read_to_string(socket)?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if matches!(head.split(' ').nth(1), Some("200" | "202")) => Ok(body.into()),
        Some((head, body)) => {
            Err(io::Error::other(format!("{} {body}", head.lines().next().unwrap_or_default())))
        }
        None => Err(io::Error::other("the host has gone")),
    }
}
