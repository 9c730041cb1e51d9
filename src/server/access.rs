//! Who may use a route.

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};

use super::{
    App, Token,
    problem::Problem,
    token::{Claim, Reading},
};
use crate::Timestamp;

/// Where a session's token may stand, since a browser's `EventSource` cannot set a header.
pub(super) const TOKEN_PARAMETER: &str = "token";

/// Whom a route admits besides the holder of the API token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Nobody,
    /// The holder of a token for the session in the path.
    Reader,
    /// The holder of the result token of the call in the path.
    Caller,
    Anybody,
}

impl Access {
    /// Refuses the request, or leaves its [`Claim`] among its extensions.
    pub(super) async fn admit(self, request: &mut Parts, app: &App) -> Result<(), Problem> {
        if self == Self::Anybody {
            return Ok(());
        }
        let claim = claim_of(request, &app.token)?;
        let is_admitted = match (&claim, self) {
            (Claim::All, _) => true,
            (Claim::Read(reading), _) if !reading.still_holds(app).await? => {
                return Err(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "token_expired",
                    "the token has expired, or its session was erased; get another",
                ));
            }
            (Claim::Read(reading), Self::Reader) => names(request, "id", reading.session.as_str()).await,
            (Claim::Complete(_, call), Self::Caller) => names(request, "callId", call.as_str()).await,
            _ => false,
        };
        if !is_admitted {
            let detail = "this token is for one session's reading or one call's result, and not for this";
            return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
        }
        request.extensions.insert(claim);
        Ok(())
    }
}

impl Reading {
    pub(super) async fn still_holds(&self, app: &App) -> crate::Result<bool> {
        Ok(Timestamp::now() < self.expires_at
            && app.runtime.session(&self.session)?.sequences().await?.start == self.first)
    }
}

fn claim_of(request: &Parts, token: &Token) -> Result<Claim, Problem> {
    let refusal = |detail| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    if let Some(header) = request.headers.get(AUTHORIZATION) {
        let words = header.to_str().ok().and_then(|header| header.split_once(' '));
        let offered = words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        return offered.and_then(|(_, offered)| token.verify(offered.trim())).ok_or_else(|| {
            refusal(
                "the token is wrong; send `Bearer` and STEERAGE_TOKEN, or else the file `token` in data_dir",
            )
        });
    }
    let mut parameters = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let Some((_, offered)) = parameters.find(|(name, _)| name == TOKEN_PARAMETER) else {
        return Err(refusal("there is no token; send the header `Authorization: Bearer TOKEN`"));
    };
    // URLs end up in logs, so only a token that expires is taken from one.
    let claim = token.verify(&offered).filter(|claim| matches!(claim, Claim::Read(..)));
    claim.ok_or_else(|| {
        refusal("`token` in a URL must be a session's token; send any other in `Authorization`")
    })
}

async fn names(request: &mut Parts, parameter: &str, value: &str) -> bool {
    let parameters = RawPathParams::from_request_parts(request, &()).await;
    parameters.is_ok_and(|parameters| parameters.iter().any(|pair| pair == (parameter, value)))
}
