//! A host tool that is a URL. Each call is a POST, signed as Standard Webhooks specifies.

use std::{error::Error as _, fmt, iter, sync::Arc, time::Duration};

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use reqwest::{Client, Response, StatusCode, Url, header::CONTENT_TYPE};
use ring::hmac;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Token, http_client, reply::JSON, token::Claim};
use crate::{
    AuthNeeded, MAX_MESSAGE_BYTES, OutcomeUnknown, Timestamp, Tool, ToolCall, ToolError, ToolOutput,
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// Long enough for a service to restart. It is at most half of the call's timeout.
const RETRY_FOR: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(2);
/// How much of a bad answer is logged. The model gets none, since it may repeat the call's metadata.
const MAX_REFUSAL_BYTES: usize = 500;

/// The settings of a [`Tool`] whose calls are posted to a URL.
///
/// The service answers 200 with `{"output": …}` or `{"error": "…"}`. Or it answers 202, and later posts one of
/// those to the [`Server`](super::Server). A connection that cannot be made is tried again for 20 seconds.
#[derive(Clone)]
#[must_use]
pub struct UrlTool {
    url: Url,
    token: Token,
    key: Option<hmac::Key>,
    is_idempotent: bool,
}

/// Why a [`UrlTool`] cannot be made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UrlToolError {
    /// The URL is malformed, or is not for HTTP.
    #[error("it is no URL that starts with http:// or https://")]
    Url,
    /// The secret is not as Standard Webhooks specifies.
    #[error(
        "the secret is not Base64, with or without `whsec_` before it; make one with `openssl rand -base64 32`"
    )]
    Secret,
    /// The system's certificates cannot be used.
    #[error("cannot set up TLS: {0}; install the system's CA certificates")]
    Tls(String),
}

impl UrlTool {
    /// A tool at `url`. Its result tokens are signed with `token`, which must be the server's.
    pub fn new(url: &str, token: &Token) -> Result<Self, UrlToolError> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.ok_or(UrlToolError::Url)?, token: token.clone(), key: None, is_idempotent: false })
    }

    /// Signs each call with this secret: Base64, with or without `whsec_` before it.
    pub fn secret(self, secret: &str) -> Result<Self, UrlToolError> {
        let bytes =
            BASE64.decode(secret.trim().trim_start_matches("whsec_")).ok().filter(|bytes| !bytes.is_empty());
        Ok(Self { key: Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes.ok_or(UrlToolError::Secret)?)), ..self })
    }

    /// As [`Tool::idempotent`]. A call is then also posted again after a lost connection, a 502, a 503 or a 504.
    pub fn idempotent(self, is_idempotent: bool) -> Self {
        Self { is_idempotent, ..self }
    }

    /// The tool, to give to an agent.
    pub fn tool(self, name: &str, description: &str, schema: Value) -> Result<Tool, UrlToolError> {
        // A kept connection that the service closes just then would leave the outcome unknown.
        let client =
            http_client(&self.url).pool_max_idle_per_host(if self.is_idempotent { 16 } else { 0 }).build();
        let client = client.map_err(|error| UrlToolError::Tls(causes(error)))?;
        let (is_idempotent, endpoint) =
            (self.is_idempotent, Arc::new(Endpoint { settings: self, client, name: name.into() }));
        let tool = Tool::with_schema(name, description, schema, move |input, call| {
            endpoint.clone().call(input, call)
        });
        Ok(if is_idempotent { tool.deferrable().idempotent() } else { tool.deferrable() })
    }
}

impl fmt::Debug for UrlTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UrlTool").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

/// How a call ended. Give one of the two.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CallAnswer {
    /// What the model is given: text, or any JSON.
    #[serde(default, deserialize_with = "present")]
    output: Option<Value>,
    /// Why the call failed. The model is given it.
    error: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(member).map(Some)
}

impl CallAnswer {
    pub(super) fn into_result(self) -> Option<Result<Value, String>> {
        // Some encoders write every member, with an empty value for the one that is not meant.
        match (self.output, self.error) {
            (Some(output), Some(error)) if error.is_empty() => Some(Ok(output)),
            (Some(output), Some(error)) if output == "" => Some(Err(error)),
            (Some(output), None) => Some(Ok(output)),
            (None | Some(Value::Null), Some(error)) => Some(Err(error)),
            _ => None,
        }
    }
}

/// The call has run, so members that are not known are no reason to lose its result.
#[derive(Deserialize)]
struct LenientAnswer {
    #[serde(flatten)]
    known: CallAnswer,
}

struct Endpoint {
    settings: UrlTool,
    client: Client,
    name: String,
}

impl Endpoint {
    async fn call(self: Arc<Self>, input: Value, call: ToolCall) -> Result<ToolOutput, ToolError> {
        let result_token =
            self.settings.token.sign(&Claim::Complete(call.session_id.clone(), call.id.clone()));
        let body = json!({
            "callId": call.id, "sessionId": call.session_id, "name": self.name, "input": input,
            "metadata": call.metadata, "labels": call.labels, "resultToken": result_token,
        })
        .to_string();
        // An agent's id for a call may be unique only in its session, and may not fit a header.
        let id = format!(
            "msg_{:.32}",
            blake3::hash(format!("{}\n{}", call.session_id, call.id).as_bytes()).to_hex()
        );
        let (give_up_at, mut wait) = (Instant::now() + RETRY_FOR.min(call.timeout / 2), FIRST_RETRY);
        let mut may_have_run = false;
        loop {
            let answer = self.post(&id, &body).await;
            let was_refused = answer.as_ref().is_err_and(reqwest::Error::is_connect);
            let is_passing = answer.as_ref().map_or(true, |it| matches!(it.status().as_u16(), 502..=504));
            may_have_run |= !was_refused;
            if (was_refused || is_passing && self.settings.is_idempotent)
                && Instant::now() + wait < give_up_at
            {
                sleep(wait).await;
                wait = (wait * 2).min(MAX_RETRY);
                continue;
            }
            return match answer {
                Ok(response) => read(response).await,
                Err(error) if may_have_run => Err(lost(error)),
                Err(error) => Err(format!(
                    "The tool's service cannot be reached ({}). The call has not run.",
                    causes(error)
                )
                .into()),
            };
        }
    }

    async fn post(&self, id: &str, body: &str) -> reqwest::Result<Response> {
        let time = Timestamp::now().unix_millis() / 1_000;
        let request = self.client.post(self.settings.url.clone()).header(CONTENT_TYPE, JSON);
        let request = request.header("webhook-id", id).header("webhook-timestamp", time);
        let signatures = self.settings.key.iter().map(|key| signature(key, id, time, body));
        signatures
            .fold(request, |request, it| request.header("webhook-signature", it))
            .body(body.to_owned())
            .send()
            .await
    }
}

fn signature(key: &hmac::Key, id: &str, time: i64, body: &str) -> String {
    format!("v1,{}", BASE64.encode(hmac::sign(key, format!("{id}.{time}.{body}").as_bytes())))
}

async fn read(mut response: Response) -> Result<ToolOutput, ToolError> {
    let status = response.status();
    if status == StatusCode::ACCEPTED {
        return Ok(ToolOutput::deferred());
    }
    let (limit, mut body) =
        (if status == StatusCode::OK { MAX_MESSAGE_BYTES } else { MAX_REFUSAL_BYTES }, Vec::new());
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await.map_err(lost)?
    {
        body.extend_from_slice(&chunk);
    }
    let said = || {
        let excerpt = String::from_utf8_lossy(&body[..body.len().min(MAX_REFUSAL_BYTES)]);
        tracing::warn!(%status, body = ?excerpt.trim(), "a tool's service gave a bad answer");
        format!("The tool's service answered {status}.")
    };
    Err(match status.as_u16() {
        200 if body.len() > limit => {
            OutcomeUnknown(format!("The tool's answer is over the limit of {} MiB.", limit >> 20)).into()
        }
        200 => {
            match serde_json::from_slice(&body).ok().and_then(|it: LenientAnswer| it.known.into_result()) {
                Some(result) => return Ok(result?.into()),
                None => {
                    OutcomeUnknown(format!("{} That is no JSON object with `output` or `error`.", said()))
                        .into()
                }
            }
        }
        401 | 403 => AuthNeeded(said()).into(),
        300..400 => format!("The tool's service answered {status}, and redirects are not followed.").into(),
        400..500 => said().into(),
        _ => OutcomeUnknown(said()).into(),
    })
}

fn lost(error: reqwest::Error) -> ToolError {
    OutcomeUnknown(format!("The connection to the tool's service was lost ({}).", causes(error))).into()
}

/// Without the URL, which may hold a secret.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    iter::successors(error.source(), |cause| (*cause).source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
