//! URLs at which a browser reaches a server within a sandbox.
//!
//! Each is `http://SECRET.localhost:PORT/`, which is an origin of its own, for cookies too. Once a connection has named
//! that host its bytes pass as they are, so WebSockets do.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use subtle::ConstantTimeEq;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    time::timeout,
};

use super::network::Network;
use crate::machine::listener::{Listening, listen};

const MAX_PREVIEWS: usize = 32;
const MAX_HEAD_BYTES: usize = 64 << 10;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Previews {
    network: Arc<Network>,
    /// The host of each, by its port within the sandbox.
    open: Mutex<HashMap<u16, (Arc<str>, Listening)>>,
}

impl Previews {
    pub(super) fn new(network: Network) -> Self {
        Self { network: network.into(), open: Mutex::default() }
    }

    pub(super) async fn url(&self, port: u16) -> io::Result<String> {
        let mut open = self.open.lock().await;
        if !open.contains_key(&port) {
            if open.len() == MAX_PREVIEWS {
                return Err(io::Error::other(format!("it has {MAX_PREVIEWS} previews already")));
            }
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let host: Arc<str> =
                format!("{:032x}.localhost:{}", rand::random::<u128>(), listener.local_addr()?.port()).into();
            let (network, wanted) = (self.network.clone(), host.clone());
            open.insert(
                port,
                (
                    host,
                    listen(listener, move |browser| attend(browser, wanted.clone(), network.clone(), port)),
                ),
            );
        }
        Ok(format!("http://{}/", open[&port].0))
    }
}

async fn attend(mut browser: TcpStream, host: Arc<str>, network: Arc<Network>, port: u16) -> io::Result<()> {
    let mut head = Vec::new();
    if !timeout(STRANGER_TIMEOUT, names_host(&mut browser, &mut head, &host)).await?? {
        return refuse(browser, "404 Not Found", "There is no such preview.").await;
    }
    let server = match network.connect((Ipv4Addr::LOCALHOST, port).into()).await {
        Err(_) => network.connect((Ipv6Addr::LOCALHOST, port).into()).await,
        server => server,
    };
    let Ok(mut server) = server else {
        return refuse(
            browser,
            "502 Bad Gateway",
            &format!("Nothing listens on port {port} in the sandbox."),
        )
        .await;
    };
    server.set_nodelay(true)?;
    server.write_all(&head).await?;
    copy_bidirectional(&mut browser, &mut server).await.map(drop)
}

async fn names_host(browser: &mut TcpStream, head: &mut Vec<u8>, host: &str) -> io::Result<bool> {
    while head.len() < MAX_HEAD_BYTES && browser.read_buf(head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(head).map_err(io::Error::other)?.is_complete() {
            let named = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            return Ok(named.is_some_and(|header| header.value.ct_eq(host.as_bytes()).into()));
        }
    }
    Ok(false)
}

async fn refuse(mut browser: TcpStream, status: &str, text: &str) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: text/plain\r\ncontent-length: {}",
        text.len()
    );
    browser.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await
}
