//! The API token, and the narrower tokens that are signed with it.
//!
//! A signed token is its claim and a keyed hash of that, so nothing is stored and any holder of the API token can
//! check one.

use std::{
    fmt,
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{CallId, SessionId, Timestamp};

const FILE: &str = "token";
const SIGNED_PREFIX: &str = "sts_";

/// The secret that opens the whole API. A new one voids all session and result tokens.
#[derive(Clone)]
pub struct Token {
    text: Arc<str>,
    /// Hashes are compared, so that not even the length leaks.
    hash: [u8; 32],
    signing_key: [u8; 32],
}

/// Why there is no usable [`Token`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It could not be sent in a header.
    #[error(
        "the API token is empty or holds a space or a character that is not ASCII; use a random hex string"
    )]
    Malformed,
    /// Its file cannot be read or written.
    #[error("cannot use the API token in {}: {cause}; mend that, or set STEERAGE_TOKEN", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: io::Error,
    },
}

/// What a token allows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Claim {
    #[serde(skip)]
    All,
    Read(Reading),
    Complete(SessionId, CallId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub session: SessionId,
    /// The session's first sequence, which tells it from a later one that is given its id.
    pub first: u64,
    pub expires_at: Timestamp,
}

impl Token {
    /// A token of your own choosing. Space around it is dropped.
    pub fn new(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Malformed);
        }
        let signing_key = blake3::derive_key("steerage 2027-01 signed tokens", text.as_bytes());
        Ok(Self { text: text.into(), hash: blake3::hash(text.as_bytes()).into(), signing_key })
    }

    /// The token in the file `token` of a data directory. If there is none, a random one is put there, which only
    /// its owner can read. This blocks.
    pub fn stored_in(data_dir: impl AsRef<Path>) -> Result<Self, TokenError> {
        let (dir, path) = (data_dir.as_ref(), data_dir.as_ref().join(FILE));
        if !path.exists() {
            create(dir, &path).map_err(|cause| TokenError::File { path, cause })?;
        }
        Self::read_from(dir)
    }

    /// The token in the file `token` of a data directory, which must be there. This blocks.
    pub fn read_from(data_dir: impl AsRef<Path>) -> Result<Self, TokenError> {
        let path = data_dir.as_ref().join(FILE);
        let token = fs::read_to_string(&path).and_then(|text| Self::new(&text).map_err(io::Error::other));
        token.map_err(|cause| TokenError::File { path, cause })
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.text
    }

    pub(super) fn sign(&self, claim: &Claim) -> String {
        let claim = BASE64.encode(serde_json::to_vec(claim).unwrap_or_default());
        format!("{SIGNED_PREFIX}{claim}.{}", self.signature(&claim))
    }

    /// What `offered` allows, if it is this token or was signed with it.
    pub(super) fn verify(&self, offered: &str) -> Option<Claim> {
        if blake3::hash(offered.as_bytes()).as_bytes().ct_eq(&self.hash).into() {
            return Some(Claim::All);
        }
        let (claim, signature) = offered.strip_prefix(SIGNED_PREFIX)?.split_once('.')?;
        let is_signed = bool::from(signature.as_bytes().ct_eq(self.signature(claim).as_bytes()));
        serde_json::from_slice(&BASE64.decode(is_signed.then_some(claim)?).ok()?).ok()
    }

    fn signature(&self, claim: &str) -> String {
        BASE64.encode(blake3::keyed_hash(&self.signing_key, claim.as_bytes()).as_bytes())
    }
}

/// The file is whole or absent, and of two programs that race the first wins.
fn create(dir: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    writeln!(draft, "stk_{}", BASE64.encode(rand::random::<[u8; 32]>()))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != io::ErrorKind::AlreadyExists => Err(refusal.error),
        _ => fs::File::open(dir)?.sync_all(),
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signed_token_holds_only_unchanged_and_under_its_own_api_token() {
        let [token, other] = ["one", "two"].map(|text| Token::new(text).unwrap());
        let claim = Claim::Complete("s".parse().unwrap(), "c".parse().unwrap());
        let signed = token.sign(&claim);
        assert_eq!([token.verify(&signed), token.verify("one")], [Some(claim), Some(Claim::All)]);
        assert_eq!([other.verify(&signed), token.verify(""), token.verify("one ")], [None, None, None]);
        for at in 0..signed.len() {
            let mut changed = signed.clone().into_bytes();
            changed[at] ^= 1;
            assert_eq!(token.verify(&String::from_utf8_lossy(&changed)), None);
        }
    }
}
