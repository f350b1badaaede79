//! What the `eclusa` command needs beyond the public interface. It may change in any release.

use std::fmt::Display;
use std::path::Path;

use secrecy::ExposeSecret;

use crate::Runtime;
pub use crate::budget::{Held, Room, inherit};
use crate::config::Role;
pub use crate::config::hidden::hide_webhook;
pub use crate::config::parse_object;
pub use crate::cores::crunch;
pub use crate::doctor::suggest::{Suggestion, WatermarkField, Way, suggest};
pub use crate::problem::Reader;
use crate::problem::{Problem, Result};
use crate::secret::read_or_generate;
use crate::store::{MessageFilter, Queue};

/// A problem from an entry of the catalogue, and the entry's variables.
pub fn problem(entry: &str, facts: &[(&str, &dyn Display)]) -> Problem {
    Problem::of(entry, facts.iter().map(|(name, value)| (*name, value.to_string())).collect())
}

/// The same problem, with `field` for the key at fault.
pub fn under(problem: Problem, field: &str) -> Problem {
    problem.under(field)
}

/// A new room in the memory budget, for a request that concerns this application.
pub fn room(runtime: &Runtime, application: &str) -> Room {
    runtime.host.budget.room(application)
}

/// Fails if this many bytes for a delivery would be refused now.
pub async fn expect_room(runtime: &Runtime, delivery: &str, bytes: u64) -> Result<()> {
    let queue = Queue { role: Role::Delivery, job: delivery.parse()? };
    runtime.host.store.check_room(vec![queue], bytes, runtime.host.outbox.quota).await
}

/// The filter with the state that a discard would give it.
pub fn remedied(filter: MessageFilter) -> MessageFilter {
    filter.remedied()
}

/// The random secret in an owner-only file, which is made if there is none.
pub fn secret(path: &Path) -> Result<String> {
    Ok(read_or_generate(path)?.expose_secret().to_owned())
}
