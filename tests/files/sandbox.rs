//! What a shell in the sandbox can reach. `setup` stands in for the agent's shell.

use std::{net::SocketAddr, path::Path};

use steerage::{Agent, Error, machine::Sandbox};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{common::*, text};

fn boxed(sandbox: Sandbox) -> Agent {
    Agent::fake_command([process::BINARY, "fake"]).machine(sandbox)
}

async fn server() -> (SocketAddr, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, app) = (listener.local_addr().unwrap(), axum::Router::new().fallback(async || "served"));
    (address, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, app).await.unwrap() })))
}

async fn run_in(place: &Place, sandbox: Sandbox, script: &str) -> String {
    let agent = boxed(sandbox)
        .setup(["sh", "-c", &format!("({script}) > out 2>&1; true")])
        .protect(place.write("project/config", "canary"))
        .env("HTTPS_PROXY", "http://user:canary@127.0.0.1:1");
    let (runtime, session) = place.start(agent).await;
    session.files().write("host/given", "given").await.unwrap();
    assert_eq!(ask(&session, &shell("anything")).await, "tool result: ok");
    let out = text(&session, "user/out").await;
    session.erase().await.and(runtime.shutdown().await).unwrap();
    out
}

#[tokio::test]
async fn it_sees_only_its_own_files_and_processes() {
    let (place, tools) = (Place::new(), tempfile::tempdir().unwrap());
    std::fs::write(tools.path().join("tool"), "shown").unwrap();
    let hidden = ["home/key", "data/sessions/other/user/file", "project/file"]
        .map(|name| place.write(name, "canary").display().to_string());
    let script = format!(
        "cat {} {}/tool /host/given /etc/shadow /proc/*/environ; env; echo; ls /proc | grep -c '^[0-9]'; grep CapEff /proc/self/status
         for file in /host/given /host/new /usr/bin/new /new /proc/sys/kernel/hostname; do echo x > $file && echo WROTE; done",
        hidden.join(" "), tools.path().display()
    );
    let out = run_in(&place, Sandbox::new().readable([tools.path()]), &script).await;
    assert!(out.contains("showngiven") && out.contains("CapEff:\t0000000000000000"), "{out}");
    assert!(["canary", "root:", "WROTE"].iter().all(|it| !out.contains(it)), "{out}");
    assert!(out.lines().find_map(|line| line.parse::<u32>().ok()).unwrap() < 10, "{out}");

    let out = run_in(
        &place,
        Sandbox::new().readable([place.path("")]),
        &format!("cat {} {}", hidden[1..].join(" "), place.path("project/config").display()),
    )
    .await;
    assert_eq!(
        out.matches("canary").count(),
        1,
        "data_dir or the config shows within what is readable: {out}"
    );
}

#[tokio::test]
async fn it_reaches_only_what_egress_names_and_no_name_leads_to_the_host() {
    let (place, (allowed, _one), (other, _two)) = (Place::new(), server().await, server().await);
    let by_name = format!("localhost:{}", other.port());
    let sandbox = Sandbox::new().egress([allowed.to_string(), by_name.clone()]);
    let script = format!(
        "get() {{ curl -s -m 20 \"$@\" || printf failed; echo; }}
         for way in '' '--noproxy x' '--noproxy x --proxytunnel'; do get $way http://{allowed}; get $way http://{other}; get $way http://{by_name}; done"
    );
    let out = run_in(&place, sandbox, &script).await;
    let lines = Vec::from_iter(out.lines().filter(|line| !line.is_empty()));
    let ends = [
        "served",
        "failed",
        "failed",
        "served",
        "does not list it",
        "by address",
        "served",
        "failed",
        "failed",
    ];
    assert!(
        lines.len() == ends.len() && lines.iter().zip(ends).all(|(line, end)| line.ends_with(end)),
        "{out}"
    );
}

/// Answers with a page, or upgrades and sends back the first frame's bytes.
const SERVER: &str = r#"
import socket
server = socket.create_server(("127.0.0.1", 5173))
while True:
    peer = server.accept()[0]
    if b"websocket" in peer.recv(9999):
        peer.sendall(b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\n\r\n")
        frame = peer.recv(99)
        peer.sendall(bytes([frame[0], frame[1] & 127] + [byte ^ frame[2 + at % 4] for at, byte in enumerate(frame[6:])]))
    else:
        peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage")
    peer.close()
"#;

#[tokio::test]
async fn a_preview_serves_a_page_and_a_websocket_to_whoever_knows_it_until_the_process_ends() {
    let place = Place::new();
    let launch = format!("/usr/bin/python3 -c '{SERVER}' >/dev/null & exec \"$0\" fake \"$@\"");
    let (_runtime, session) =
        place.start(boxed(Sandbox::new()).command(["sh", "-c", &launch, process::BINARY])).await;
    ask(&session, "hi").await;
    let url = session.preview(5173).await.unwrap();
    let host = url.strip_prefix("http://").unwrap().trim_end_matches('/');
    let address = ("127.0.0.1", host.rsplit_once(':').unwrap().1.parse().unwrap());
    let request = async |host: &str, more: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::with_capacity(999));
        socket.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n{more}\r\n").as_bytes()).await.unwrap();
        soon(socket.read_buf(&mut answer)).await.unwrap();
        (socket, String::from_utf8(answer).unwrap())
    };
    soon(async { while !request(host, "").await.1.ends_with("page") {} }).await;
    assert!(request(&format!("localhost:{}", address.1), "").await.1.starts_with("HTTP/1.1 404"));
    let (mut socket, answer) = request(host, "Connection: upgrade\r\nUpgrade: websocket\r\n").await;
    socket.write_all(b"\x81\x82\x01\x01\x01\x01ih").await.unwrap();
    let mut frame = [0; 4];
    soon(socket.read_exact(&mut frame)).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 101") && frame == *b"\x81\x02hi");

    session.pause().await.unwrap();
    eventually(|| std::net::TcpStream::connect(address).is_err()).await;
    assert!(matches!(session.preview(5173).await, Err(Error::Machine(_))));
}

#[tokio::test]
async fn in_a_directory_it_cannot_write_what_configures_it() {
    let place = Place::new();
    let files = ["project/steerage.toml", "project/prompts/a.md"].map(|name| place.write(name, "kept"));
    let agent = boxed(Sandbox::new()).workspace(place.path("project")).protect(&files[1]).setup([
        "sh",
        "-c",
        "echo x > steerage.toml; rm steerage.toml; mv prompts old; mkdir prompts; echo x > prompts/a.md; touch made",
    ]);
    ask(&place.start(agent).await.1, "hi").await;
    assert!(
        files.iter().all(|file| std::fs::read_to_string(file).unwrap() == "kept")
            && place.path("project/made").exists()
    );
}

#[tokio::test]
async fn where_no_sandbox_can_be_made_the_runtime_does_not_start() {
    let place = Place::new();
    let refusing = place.write("bin/bwrap", "#!/bin/sh\necho no user namespaces >&2; exit 1");
    std::fs::set_permissions(&refusing, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    for (agent, expected) in [
        (boxed(Sandbox::new()).env("PATH", Path::new("/nowhere")), "apt install bubblewrap"),
        (boxed(Sandbox::new()).env("PATH", place.path("bin")), "no user namespaces"),
        (boxed(Sandbox::new().egress(["https://example.com"])), "write a host such as"),
        (Agent::acp(["x"]).machine(Sandbox::new()), "model_api"),
    ] {
        let error = place.builder().agent("default", agent).start().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
