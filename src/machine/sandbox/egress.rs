//! The HTTP proxy through which a sandbox reaches the hosts that it is allowed.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    ffi::OsString,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderValue, Method, Request, StatusCode, Uri, header, uri::Authority},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use hyper::{body::Incoming, client, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, lookup_host},
    task::JoinSet,
    time::timeout,
};

use crate::machine::listener::{Listening, listen};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// For each process, so that an agent cannot fill the host's log.
const MAX_LOGGED_REFUSALS: u32 = 100;

pub(super) struct Egress {
    /// A host in lower case, with its port unless that is 80 or 443.
    rules: Vec<(String, Option<u16>)>,
    machine: String,
    refusals: AtomicU32,
}

impl Egress {
    pub(super) fn new(rules: &[String], machine: &str) -> io::Result<Self> {
        let rule = |text: &String| {
            let authority =
                text.parse::<Authority>().ok().filter(|it| !text.contains('@') && it.port_u16() != Some(0));
            let authority = authority.filter(|it| {
                (it.port().is_some() || it.host() == text)
                    && !it.host().trim_start_matches("*.").contains('*')
            });
            let problem = || {
                format!(
                    "`egress` has {text:?}; write a host such as \"example.com\", \"*.example.com\" or \"10.0.0.5:8080\""
                )
            };
            authority
                .map(|it| (host_of(&it), it.port_u16()))
                .filter(|(host, _)| !host.is_empty() && !host.starts_with('.'))
                .ok_or_else(|| io::Error::other(problem()))
        };
        Ok(Self {
            rules: rules.iter().map(rule).collect::<Result<_, _>>()?,
            machine: machine.into(),
            refusals: 0.into(),
        })
    }

    /// Programs use no proxy for these, so they are forwarded as they are.
    pub(super) fn loopback_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.rules
            .iter()
            .filter_map(|(host, port)| Some(SocketAddr::new(host.parse().ok()?, (*port)?)))
            .filter(|it| it.ip().is_loopback())
    }

    fn allows(&self, host: &str, port: u16) -> bool {
        let is_named = |rule: &str| match rule.strip_prefix('*') {
            Some(domain) => host.ends_with(domain) && host.parse::<IpAddr>().is_err(),
            None => rule == host,
        };
        self.rules
            .iter()
            .any(|(rule, only)| is_named(rule) && only.map_or([80, 443].contains(&port), |only| only == port))
    }

    /// It connects to the very addresses that it has checked, so a second answer from DNS changes nothing.
    async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let refuse = |reason: &str| {
            if self.refusals.fetch_add(1, Relaxed) < MAX_LOGGED_REFUSALS {
                tracing::warn!(machine = self.machine, host, port, "egress refused: {reason}");
            }
            Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("the sandbox may not reach {host}:{port}: {reason}"),
            ))
        };
        if !self.allows(host, port) {
            return refuse("`egress` does not list it");
        }
        let is_literal = host.parse::<IpAddr>().is_ok();
        let addresses = Vec::from_iter(
            lookup_host((host, port))
                .await?
                .filter(|it| is_literal || is_public(it.ip()) && !is_own(it.ip())),
        );
        if addresses.is_empty() {
            refuse("it resolves to a private address or to this host, so `egress` must name it by address")
        } else {
            TcpStream::connect(&addresses[..]).await
        }
    }

    pub(super) fn serve(self: Arc<Self>, listener: TcpListener) -> Listening {
        listen(listener, move |socket| self.clone().attend(socket))
    }

    async fn attend(self: Arc<Self>, socket: TcpStream) {
        let tasks = Mutex::new(JoinSet::new());
        let serve = service_fn(|request| async {
            Ok::<_, Infallible>(match self.pass_on(request, &tasks).await {
                Ok(response) => response,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    (StatusCode::FORBIDDEN, format!("{error}\n")).into_response()
                }
                Err(error) => (StatusCode::BAD_GATEWAY, format!("{error}\n")).into_response(),
            })
        });
        let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), serve).with_upgrades().await;
        tasks.into_inner().join_all().await;
    }

    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        tasks: &Mutex<JoinSet<()>>,
    ) -> io::Result<Response> {
        let spawn = |task: BoxFuture<'static, ()>| {
            let mut tasks = tasks.lock();
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        };
        let (uri, is_tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
        let authority = uri.authority().filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
        let authority = authority
            .ok_or_else(|| io::Error::other("this is a proxy; give it a whole http URL, or CONNECT"))?;
        let mut server =
            timeout(CONNECT_TIMEOUT, self.connect(&host_of(authority), authority.port_u16().unwrap_or(80)))
                .await??;
        if is_tunnel {
            let tunnel = async move {
                copy_bidirectional(&mut TokioIo::new(hyper::upgrade::on(request).await.ok()?), &mut server)
                    .await
                    .ok()
            };
            spawn(tunnel.map(drop).boxed());
            return Ok(StatusCode::OK.into_response());
        }
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request
            .headers_mut()
            .insert(header::HOST, HeaderValue::from_str(authority.as_str()).map_err(io::Error::other)?);
        let (mut sender, connection) =
            client::conn::http1::handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
        spawn(connection.map(drop).boxed());
        Ok(sender.send_request(request).await.map_err(io::Error::other)?.map(Body::new))
    }
}

/// Has programs use the proxy, in place of any of the host's.
pub(super) fn point_at(proxy: SocketAddr, env: &mut BTreeMap<String, OsString>) {
    env.retain(|name, _| !name.to_uppercase().ends_with("_PROXY"));
    let url = format!("http://{proxy}");
    for (name, value) in
        [("HTTP_PROXY", &*url), ("HTTPS_PROXY", &url), ("NO_PROXY", "localhost,127.0.0.1,::1")]
    {
        env.extend([name.to_owned(), name.to_lowercase()].map(|name| (name, value.into())));
    }
}

fn host_of(authority: &Authority) -> String {
    authority.host().trim_start_matches('[').trim_end_matches([']', '.']).to_lowercase()
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_reserved = matches!(
                address.octets(),
                [0 | 127 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !is_reserved && !address.is_private() && !address.is_link_local()
        }
        // Global unicast, but not the ranges that carry an IPv4 address.
        IpAddr::V6(address) => {
            matches!(address.segments(), [0x2000..0x4000, ..])
                && !matches!(address.segments(), [0x2002, ..] | [0x2001, 0, ..])
        }
    }
}

/// Only an address of this host's can be bound.
fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address.to_canonical(), 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn egress(rules: &[&str]) -> io::Result<Egress> {
        Egress::new(&Vec::from_iter(rules.iter().map(|rule| rule.to_string())), "test")
    }

    #[test]
    fn a_rule_covers_only_its_host_and_ports() {
        let egress =
            egress(&["Example.com", "*.crates.io", "db.example:5432", "[::1]:8080", "*.0.0.1"]).unwrap();
        for (host, port) in [("example.com", 443), ("a.b.crates.io", 80), ("db.example", 5432), ("::1", 8080)]
        {
            assert!(egress.allows(host, port), "{host}");
        }
        for (host, port) in [
            ("example.com", 22),
            ("a.example.com", 443),
            ("crates.io", 443),
            ("evilcrates.io", 443),
            ("db.example", 443),
            ("127.0.0.1", 80),
        ] {
            assert!(!egress.allows(host, port), "{host}");
        }
    }

    #[test]
    fn a_rule_that_is_no_host_is_refused() {
        for rule in [
            "",
            "*",
            ".a.com",
            "https://example.com",
            "example.com/a",
            "a*.com",
            "a@b.com",
            "a.com:0",
            "a.com:99999",
            ":80",
        ] {
            assert!(egress(&[rule]).is_err(), "{rule}");
        }
    }

    #[test]
    fn private_addresses_are_known_in_every_form() {
        let private = "0.0.0.0 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1 :: ::1 fe80::1 fd00::1 \
                       ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        assert_eq!(private.split(' ').find(|address| is_public(address.parse().unwrap())), None);
        assert!(["192.0.2.1", "2001:db8::1"].iter().all(|address| is_public(address.parse().unwrap())));
    }
}
