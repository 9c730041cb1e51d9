//! One type for each kind of id, so that they cannot be mixed up.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

const MAX_KEY_BYTES: usize = 200;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        #[schemars(inline)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub(crate) fn unchecked(id: impl Into<Arc<str>>) -> Self {
                Self(id.into())
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(id: &str) -> Result<Self> {
                check_key(id).map_err(|problem| Error::InvalidId { what: $what, problem })?;
                Ok(Self::unchecked(id))
            }
        }
    };
}

id!(
    /// The caller's own key for a conversation: 1 to 200 bytes, no control characters, not `.` or `..`.
    SessionId,
    "session"
);
id!(
    /// A message's id and idempotency key, unique in its session. It follows the rules of [`SessionId`].
    MessageId,
    "message"
);
id!(
    /// The id of a turn: the work on one message and on the steers that join it.
    TurnId,
    "turn"
);
id!(
    /// The id of an approval or a question, unique across sessions.
    RequestId,
    "request"
);
id!(
    /// The id of one tool call.
    CallId,
    "call"
);

fn check_key(key: &str) -> Result<(), &'static str> {
    match key {
        "" => Err("is empty"),
        "." | ".." => Err("is `.` or `..`"),
        _ if key.len() > MAX_KEY_BYTES => Err("is longer than 200 bytes"),
        _ if key.contains(char::is_control) => Err("holds a control character"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_be_any_short_printable_text() {
        for key in ["a", "slack:C1:171.5", "../../etc", "日本語 🙂", &"x".repeat(200)] {
            assert_eq!(key.parse::<SessionId>().unwrap().as_str(), key);
        }
        for key in ["", ".", "..", "a\nb", "a\0", &"é".repeat(101)] {
            assert!(matches!(key.parse::<SessionId>(), Err(Error::InvalidId { .. })), "{key:?}");
        }
    }
}
