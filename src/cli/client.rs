//! A client of a running server.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::{Method, RequestBuilder, Response, Url, header::ACCEPT};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use steerage::server::{Token, http_client};
use tokio::{
    io::AsyncBufReadExt,
    time::{Instant, sleep},
};
use tokio_util::io::StreamReader;

use crate::{
    address,
    config::{Config, token_from_env},
    error::CliError,
};

/// Longer than a command may take, and than the server leaves a stream quiet.
const PATIENCE: Duration = Duration::from_secs(90);
/// How long a client waits for a server that is restarting.
const RECONNECT_FOR: Duration = Duration::from_secs(30);
const RECONNECT_EVERY: Duration = Duration::from_millis(250);

pub(crate) type Query = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    token: Token,
    place: Place,
    /// A server has been there, so one that is missing now is taken to be restarting.
    has_connected: Arc<AtomicBool>,
}

#[derive(Clone)]
enum Place {
    Named(Url),
    /// Looked up for each request, since a server that restarts may get another port.
    OwnerOf(PathBuf),
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    detail: String,
}

impl Client {
    /// A client of the server at `url`, or else of the one that owns the config's data directory.
    pub(crate) fn new(config: Option<&Path>, url: Option<&Url>) -> Result<Self, CliError> {
        let Some(url) = url else { return Self::of_owner(Config::load(config)?.data_dir()?) };
        // The stored token is for the server of this data directory, and must not go to another.
        let problem = || CliError::Config {
            place: "--url".into(),
            problem: "set STEERAGE_TOKEN to that server's token".into(),
        };
        Self::at(Place::Named(url.clone()), token_from_env()?.ok_or_else(problem)?)
    }

    pub(crate) fn of_owner(data_dir: PathBuf) -> Result<Self, CliError> {
        let place = Place::OwnerOf(data_dir.clone());
        place.url()?;
        Self::at(place, token_from_env()?.map_or_else(|| Token::read_from(data_dir), Ok)?)
    }

    fn at(place: Place, token: Token) -> Result<Self, CliError> {
        let http = http_client(&place.url()?).read_timeout(PATIENCE).build();
        Ok(Self {
            http: http.map_err(io::Error::other).map_err(CliError::io("set up TLS"))?,
            token,
            place,
            has_connected: Arc::default(),
        })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query) -> Result<T, CliError> {
        self.patiently(|| async { self.read(self.request(Method::GET, path)?.query(query)).await }).await
    }

    /// Repeats a request, which must be safe to repeat, while the server restarts.
    pub(crate) async fn patiently<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, CliError>
    where
        F: Future<Output = Result<T, CliError>>,
    {
        let give_up_at = Instant::now() + RECONNECT_FOR;
        loop {
            let answer = attempt().await;
            let is_away =
                answer.as_ref().is_err_and(|error| error.code().is_none_or(|code| code == "shut_down"));
            if !is_away || !self.has_connected.load(Relaxed) || Instant::now() >= give_up_at {
                return answer;
            }
            sleep(RECONNECT_EVERY).await;
        }
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> Result<T, CliError> {
        self.write(Method::POST, path, body).await
    }

    pub(crate) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &Value,
    ) -> Result<T, CliError> {
        self.read(self.request(method, path)?.json(body)).await
    }

    pub(crate) async fn delete(&self, path: &[&str]) -> Result<Value, CliError> {
        self.read(self.request(Method::DELETE, path)?).await
    }

    /// The JSON of each event. It reconnects where it left off, so none that is stored is missed or repeated.
    pub(crate) fn events(&self, path: &[&str], query: Query) -> BoxStream<'static, Result<String, CliError>> {
        let path = path.iter().map(|part| part.to_string()).collect();
        let follower = Follower { client: self.clone(), path, query, last_id: None, lines: None };
        stream::try_unfold(follower, async |mut follower| Ok(Some((follower.next().await?, follower))))
            .boxed()
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, CliError> {
        Ok(self.http.request(method, self.url(path)?).bearer_auth(self.token.expose()))
    }

    fn url(&self, path: &[&str]) -> Result<Url, CliError> {
        // A URL would quietly drop what makes some ids invalid, and so name another session.
        path.iter().try_for_each(|part| part.parse::<steerage::SessionId>().map(drop))?;
        let mut url = self.place.url()?;
        let _ = url.path_segments_mut().map(|mut parts| _ = parts.pop_if_empty().push("v1").extend(path));
        Ok(url)
    }

    /// A request about a stored file.
    pub(crate) fn file(
        &self,
        method: Method,
        session: &str,
        path: &Path,
    ) -> Result<RequestBuilder, CliError> {
        // A URL would resolve these, and so name another route.
        if path.iter().any(|name| name == "..") {
            return Err(steerage::Error::InvalidPath("holds `.` or `..`").into());
        }
        let names =
            path.iter().map(|name| format!("/{}", percent_encode(name.as_encoded_bytes(), NON_ALPHANUMERIC)));
        let mut url = self.url(&["sessions", session, "files"])?;
        url.set_path(&format!("{}{}", url.path(), String::from_iter(names)));
        Ok(self.http.request(method, url).bearer_auth(self.token.expose()))
    }

    async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, CliError> {
        self.send(request).await?.json().await.map_err(unreachable)
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response, CliError> {
        let sent = request.send().await;
        let was_cut_off =
            |error: &reqwest::Error| !error.is_connect() && matches!(self.place, Place::OwnerOf(_));
        self.has_connected
            .fetch_or(sent.as_ref().map_or_else(was_cut_off, |it| it.status().is_success()), Relaxed);
        let response = sent.map_err(unreachable)?;
        let (status, url) = (response.status(), response.url().origin().ascii_serialization());
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json().await {
            Ok(Problem { code, detail }) => CliError::Refused { code, detail },
            Err(_) => CliError::Unreachable { url, cause: format!("something else answered {status}") },
        })
    }
}

impl Place {
    fn url(&self) -> Result<Url, CliError> {
        match self {
            Self::Named(url) => Ok(url.clone()),
            Self::OwnerOf(dir) => address::find(dir)
                .and_then(|url| url.parse().ok())
                .ok_or_else(|| CliError::NoServer(dir.clone())),
        }
    }
}

fn unreachable(error: reqwest::Error) -> CliError {
    let url = error.url().map_or_else(|| "that URL".into(), |url| url.origin().ascii_serialization());
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| (*cause).source());
    CliError::Unreachable { url, cause: causes.last().map(ToString::to_string).unwrap_or_default() }
}

type Lines = tokio::io::Lines<Box<dyn tokio::io::AsyncBufRead + Send + Unpin>>;

struct Follower {
    client: Client,
    path: Vec<String>,
    query: Query,
    last_id: Option<String>,
    /// `None` before the first connection.
    lines: Option<Lines>,
}

impl Follower {
    async fn next(&mut self) -> Result<String, CliError> {
        // They count only once the blank line shows that the event is whole.
        let (mut id, mut data, mut is_problem) = (None, None, false);
        loop {
            let line = match &mut self.lines {
                Some(lines) => lines.next_line().await.ok().flatten(),
                None => None,
            };
            let Some(line) = line else {
                (id, data, is_problem) = (None, None, false);
                self.lines = Some(self.reconnect().await?);
                continue;
            };
            match line.split_once(": ") {
                Some(("id", value)) => id = Some(value.to_owned()),
                Some(("data", value)) => data = Some(value.to_owned()),
                Some(("event", name)) => is_problem = name == "problem",
                None if line.is_empty() => {
                    self.last_id = id.take().or(self.last_id.take());
                    let Some(data) = data.take() else { continue };
                    return match is_problem.then(|| serde_json::from_str(&data)) {
                        Some(Ok(Problem { code, detail })) => Err(CliError::Refused { code, detail }),
                        _ => Ok(data),
                    };
                }
                _ => {}
            }
        }
    }

    async fn reconnect(&mut self) -> Result<Lines, CliError> {
        if self.lines.is_some() {
            sleep(RECONNECT_EVERY).await;
        }
        let (path, query, last_id) =
            (Vec::from_iter(self.path.iter().map(String::as_str)), &self.query, &self.last_id);
        let client = &self.client;
        let connect = || async {
            let request =
                client.request(Method::GET, &path)?.query(query).header(ACCEPT, "text/event-stream");
            client.send(last_id.iter().fold(request, |request, id| request.header("last-event-id", id))).await
        };
        let bytes = client.patiently(connect).await?.bytes_stream().map_err(io::Error::other);
        Ok((Box::new(StreamReader::new(bytes)) as Box<dyn tokio::io::AsyncBufRead + Send + Unpin>).lines())
    }
}
