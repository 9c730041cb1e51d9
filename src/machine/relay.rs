//! The relay to the model's API. A confined agent has a stand-in for each credential, and the relay puts in the real one.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json,
    body::Body,
    http::{self, HeaderMap, HeaderValue, Request, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Url, redirect::Policy};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};

use super::listener::{Listening, listen};
use crate::protocol::launch::Variables;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The headers in which model APIs take a key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
const HOP_HEADERS: [&str; 7] =
    ["host", "connection", "keep-alive", "upgrade", "te", "transfer-encoding", "proxy-authorization"];

/// A client for `url` that follows no redirect and uses no proxy, so that a secret goes nowhere else.
#[doc(hidden)]
pub fn http_client(url: &Url) -> ClientBuilder {
    // It fails only if the program has chosen a provider already.
    #[expect(deprecated, reason = "the other provider is a large C library, which would double the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_TIMEOUT);
    let client = client.user_agent(concat!("steerage/", env!("CARGO_PKG_VERSION")));
    // Loading the system's certificates takes time, and a host may have none.
    if url.scheme() == "http" { client.tls_certs_only([]) } else { client }
}

struct Upstream {
    client: Client,
    base: Url,
    /// Each stand-in, with its credential.
    keys: Vec<(String, String)>,
}

/// Opens a relay for one process, and changes its variables to lead there. `url` is the API's unless `url_env` is set.
pub(crate) async fn open(
    env: &mut Variables,
    url_env: &str,
    url: &str,
    credentials: &[&str],
) -> io::Result<(SocketAddr, Listening)> {
    let value = |name: &str| Some(env.get(name)?.to_string_lossy().into_owned()).filter(|it| !it.is_empty());
    let either_case = |name: &str| value(name).or_else(|| value(&name.to_lowercase()));
    let base = Url::parse(&value(url_env).unwrap_or(url.into()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let base = base.ok_or_else(|| {
        io::Error::other(format!("{url_env} must be the http or https URL of the model's API"))
    })?;
    let mut client = http_client(&base);
    if let Some(proxy) = either_case("HTTPS_PROXY") {
        let direct = either_case("NO_PROXY").and_then(|hosts| NoProxy::from_string(&hosts));
        client = client.proxy(Proxy::https(proxy).map_err(io::Error::other)?.no_proxy(direct));
    }
    let client = tokio::task::spawn_blocking(|| client.build()).await?.map_err(io::Error::other)?;
    let mut keys = Vec::new();
    for name in credentials {
        if let Some(key) = env.get_mut(*name) {
            let stand_in = format!("relayed-{:032x}", rand::random::<u128>());
            keys.push((
                stand_in.clone(),
                std::mem::replace(key, stand_in.into()).to_string_lossy().trim().into(),
            ));
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    env.insert(url_env.into(), format!("http://{address}{}", base.path().trim_end_matches('/')).into());
    let upstream = Arc::new(Upstream { client, base, keys });
    Ok((address, listen(listener, move |socket| upstream.clone().attend(socket))))
}

impl Upstream {
    async fn attend(self: Arc<Self>, socket: TcpStream) {
        let serve = service_fn(|request| async {
            Ok::<_, Infallible>(self.pass_on(request).await.unwrap_or_else(|(status, message)| {
                (status, Json(json!({"type": "error", "error": {"type": "api_error", "message": message}})))
                    .into_response()
            }))
        });
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(socket), serve)
            .await;
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response, (StatusCode, String)> {
        let (http::request::Parts { method, uri, mut headers, .. }, body) = request.into_parts();
        if !self.add_key(&mut headers) {
            return Err((StatusCode::UNAUTHORIZED, "the relay does not know that key".into()));
        }
        // Only a path is taken from the request, so no other host can be named.
        let mut url = self.base.clone();
        url.set_path(uri.path());
        url.set_query(
            Some(&*Vec::from_iter(self.base.query().into_iter().chain(uri.query())).join("&"))
                .filter(|it| !it.is_empty()),
        );
        let below = url.path().strip_prefix(self.base.path().trim_end_matches('/'));
        // A server may decode an escape into a way up. And one that answers TRACE would repeat the key.
        if !below.is_some_and(|path| {
            path.starts_with('/') && !path.contains("..") && !path.to_lowercase().contains("%2e")
        }) || method == http::Method::TRACE
        {
            return Err((StatusCode::FORBIDDEN, "the relay reaches only the model's API".into()));
        }
        HOP_HEADERS.iter().for_each(|name| _ = headers.remove(*name));
        let sent =
            self.client.request(method, url).headers(headers).body(reqwest::Body::wrap(body)).send().await;
        let sent = sent.map_err(|error| {
            (StatusCode::BAD_GATEWAY, format!("the model's API did not answer: {:?}", error.without_url()))
        })?;
        let mut response = http::Response::<reqwest::Body>::from(sent).map(Body::new);
        HOP_HEADERS
            .iter()
            .chain([&header::SET_COOKIE.as_str()])
            .for_each(|name| _ = response.headers_mut().remove(*name));
        Ok(response)
    }

    /// Says whether the request had a stand-in, which only this relay's process knows.
    fn add_key(&self, headers: &mut HeaderMap) -> bool {
        let mut is_known = false;
        for name in KEY_HEADERS {
            let Some(offered) = headers.remove(name) else { continue };
            let (scheme, offered) = offered
                .as_bytes()
                .strip_prefix(b"Bearer ")
                .map_or(("", offered.as_bytes()), |rest| ("Bearer ", rest));
            let key = self.keys.iter().find(|(stand_in, _)| stand_in.as_bytes().ct_eq(offered).into());
            if let Some(Ok(mut value)) = key.map(|(_, key)| HeaderValue::try_from(format!("{scheme}{key}"))) {
                value.set_sensitive(true);
                headers.insert(name, value);
                is_known = true;
            }
        }
        is_known
    }
}
