//! What a caller sends, and what becomes of it.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Error, Failure, Result, TurnId, Usage,
    depth::{MAX_JSON_DEPTH, nests_deeper},
};

/// The most that a message may hold: its text, its images in Base64 and its metadata as JSON.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How many messages may wait in one session, steers of the running turn included.
pub const MAX_QUEUED_MESSAGES: usize = 1_000;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What a message does if a turn is in flight. In an idle session every mode starts a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// It waits, and runs as a turn of its own, in order.
    #[default]
    Queue,
    /// It joins that turn. If the turn ends before the agent takes it, it runs next.
    Steer,
    /// That turn ends as superseded, and this message runs next.
    Interrupt,
}

/// The body of a message.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Content {
    /// What the model reads. It is never run as a command or expanded. Here, known secrets are masked.
    pub text: String,
    /// What the model sees.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The caller's own data. It reaches tools and comes back with the outcome; the model never gets it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub metadata: Value,
    /// The text as it was sent, if `text` differs.
    #[serde(skip)]
    pub(crate) unmasked: Option<Unmasked>,
}

/// Text that holds a secret, and that only the model may be given.
#[derive(Clone, PartialEq)]
pub(crate) struct Unmasked(pub String);

impl fmt::Debug for Unmasked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unmasked")
    }
}

impl Content {
    pub(crate) fn text_as_sent(&self) -> &str {
        self.unmasked.as_ref().map_or(&self.text, |unmasked| &unmasked.0)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.text.trim().is_empty() && self.images.is_empty() {
            return Err(Error::EmptyMessage);
        }
        if nests_deeper(&self.metadata, MAX_JSON_DEPTH) {
            let problem = format!("its metadata nests deeper than {MAX_JSON_DEPTH} levels; flatten it");
            return Err(Error::InvalidMessage(problem));
        }
        let metadata = if self.metadata.is_null() { 0 } else { self.metadata.to_string().len() };
        let images: usize = self.images.iter().map(|image| image.data.len()).sum();
        if self.text.len() + images + metadata > MAX_MESSAGE_BYTES {
            return Err(Error::MessageTooLarge);
        }
        self.images.iter().try_for_each(Image::check).map_err(Error::InvalidMessage)
    }
}

/// A PNG, JPEG, GIF or WebP image.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes in Base64.
    pub data: String,
}

impl Image {
    /// An image from the bytes of its file.
    pub fn new(media_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self { media_type: media_type.into(), data: BASE64_STANDARD.encode(bytes) }
    }

    fn check(&self) -> Result<(), String> {
        if !IMAGE_TYPES.contains(&self.media_type.as_str()) {
            return Err(format!(
                "an image has type {:.50?}; use {}",
                self.media_type,
                IMAGE_TYPES.join(", ")
            ));
        }
        match BASE64_STANDARD.decode(&self.data) {
            Ok(bytes) if bytes.is_empty() => Err("an image is empty".into()),
            Ok(_) => Ok(()),
            Err(error) => Err(format!("an image is not in Base64: {error}")),
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}, {} bytes of Base64)", self.media_type, self.data.len())
    }
}

/// Where a message stands. The last three are final.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageState {
    /// It waits for earlier messages or for a slot.
    Queued,
    /// Its turn has started.
    Running,
    /// Its turn completed.
    Completed,
    /// Its turn failed.
    Failed,
    /// It was withdrawn, or its turn was interrupted, cancelled or superseded.
    Cancelled,
}

impl fmt::Display for MessageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The one outcome of an accepted message.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// The agent answered.
    Completed(Reply),
    /// The turn failed.
    #[non_exhaustive]
    Failed {
        /// Why.
        failure: Failure,
        /// The message's own metadata.
        metadata: Value,
    },
    /// The message was withdrawn, or its turn was stopped.
    #[non_exhaustive]
    Cancelled {
        /// `interrupted`, `cancelled`, `superseded` or `withdrawn`.
        reason: String,
        /// The message's own metadata.
        metadata: Value,
    },
}

/// The agent's answer to a message. A message and the steers that joined it share one.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The turn that answered.
    pub turn_id: Option<TurnId>,
    /// The agent's last answer in that turn.
    pub output: String,
    /// The structured answer, if the agent has an `output_schema`.
    pub result: Option<Value>,
    /// The tokens that the turn used.
    pub usage: Usage,
    /// What the turn cost, if the agent said.
    pub cost_usd: Option<f64>,
    /// The message's own metadata.
    pub metadata: Value,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(text: &str, images: Vec<Image>, metadata: Value) -> Result<(), &'static str> {
        Content { text: text.into(), images, metadata, unmasked: None }.check().map_err(|error| error.code())
    }

    #[test]
    fn the_limit_counts_every_part() {
        let full = "x".repeat(MAX_MESSAGE_BYTES);
        assert_eq!(check(&full, vec![], Value::Null), Ok(()));
        assert_eq!(check(&full, vec![], json!(1)), Err("message_too_large"));
        assert_eq!(check(&full, vec![Image::new("image/png", "x")], Value::Null), Err("message_too_large"));
    }

    #[test]
    fn an_image_alone_is_a_message_and_blank_text_is_not() {
        assert_eq!(check("", vec![Image::new("image/png", "x")], Value::Null), Ok(()));
        assert_eq!(check(" \n", vec![], json!({"a": 1})), Err("empty_message"));
        assert_eq!(check("hi", vec![Image::new("text/html", "x")], Value::Null), Err("invalid_message"));
    }

    #[test]
    fn metadata_too_deep_to_read_back_is_refused() {
        let nested = |levels| (0..levels).fold(json!(0), |inner, _| json!([inner]));
        assert_eq!(check("hi", vec![], nested(MAX_JSON_DEPTH)), Ok(()));
        assert_eq!(check("hi", vec![], nested(MAX_JSON_DEPTH + 1)), Err("invalid_message"));
    }
}
