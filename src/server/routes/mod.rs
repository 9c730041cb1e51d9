//! Every route of the API.

mod events;
mod files;
mod messages;
mod orchestration;
mod requests;
mod rewind;
mod sessions;
mod status;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{access::Access, route::Route};

pub(super) fn all() -> Vec<Route> {
    [
        messages::routes,
        sessions::routes,
        events::routes,
        requests::routes,
        orchestration::routes,
        files::routes,
        rewind::routes,
        status::routes,
    ]
    .iter()
    .flat_map(|of| of())
    .collect()
}

/// A number from `MIN` to `MAX`, which is `DEFAULT` if it is left out.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u64")]
struct Within<const MIN: u64, const MAX: u64, const DEFAULT: u64>(u64);

/// The size of a page.
type Limit = Within<1, 1_000, 100>;

impl Limit {
    fn get(self) -> usize {
        self.0 as usize
    }

    /// Cuts a listing that was asked for one more than this, and gives the `after` for its next page.
    fn cut<T, K>(self, items: &mut Vec<T>, key: impl Fn(&T) -> K) -> Option<K> {
        let has_more = items.len() > self.get();
        items.truncate(self.get());
        items.last().filter(|_| has_more).map(key)
    }
}

impl<const MIN: u64, const MAX: u64, const DEFAULT: u64> Default for Within<MIN, MAX, DEFAULT> {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

impl<const MIN: u64, const MAX: u64, const DEFAULT: u64> TryFrom<u64> for Within<MIN, MAX, DEFAULT> {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        (MIN..=MAX).contains(&number).then_some(Self(number)).ok_or_else(|| format!("use {MIN} to {MAX}"))
    }
}

impl<const MIN: u64, const MAX: u64, const DEFAULT: u64> JsonSchema for Within<MIN, MAX, DEFAULT> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("From{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX, "default": DEFAULT})
    }
}
