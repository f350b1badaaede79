//! Classifies a server's errors.
//!
//! An error message can echo the caller's text, so it is read only if the code is ambiguous.

use std::time::Duration;

use super::{Product, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorClass {
    /// The server asks the client to retry after this time.
    Throttled(Duration),
    TimedOut,
    /// A node is stepping down, shutting down, recovering or cut off from its peers.
    Interrupted,
    /// The server is out of resources, or may not write now.
    Unavailable,
    /// The account has used up what its plan allows.
    Quota,
    Credential,
    Permission,
    /// The server does not support the command, a stage or an option.
    Unsupported,
    NoRetryableWrites,
    /// A server before 6.1 can run without a journal.
    NoJournal,
    NoMajorityReads,
    NoCollection,
    /// A view or a time series cannot do this.
    UnfitCollection,
    StreamsDisabled,
    StreamsNeedOplog,
    HistoryLost,
    /// The post-image of an update was required, and was not kept.
    NoImage,
    /// An update changes the shard key, so it must be the only statement in its command.
    NeedsSeparateCommand,
    /// The command or the document is at fault.
    Faulty(Fault),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Duplicate,
    Validator,
    ShardKeyMissing,
    /// The write would change the shard key, which requires a retryable write.
    ShardKeyChanged,
    /// A path of an update leads through a stored value that is no document.
    PathBlocked,
    Content,
}

/// `mongos` forwards these codes from a shard, as a write error for each document.
const INTERRUPTED: &[i32] = &[
    6, 7, 24, 43, 46, 63, 64, 70, 82, 83, 89, 91, 112, 133, 134, 150, 175, 189, 202, 237, 249, 262,
    365, 384, 402, 9001, 10058, 10107, 11600, 11601, 11602, 13388, 13435, 13436,
];

const UNABLE: &[i32] = &[1, 8, 20, 79, 100, 146, 261, 12501, 14031];

/// Bytes that do not parse, or are too deep or too large; a name or a path that cannot be set; a
/// change of `_id`; a value that an index cannot hold.
const CONTENT: &[i32] = &[
    2, 9, 14, 15, 22, 40, 52, 53, 54, 55, 56, 57, 66, 111, 171, 201, 10334, 13026, 13027, 13067,
    13068, 16746, 16755, 16766, 16804, 16837, 17261, 17262, 17280, 17419, 17420,
];

/// The default and the maximum retry-after time, in milliseconds.
const DEFAULT_WAIT_MS: u64 = 100;
const MAX_WAIT_MS: u64 = 60_000;

impl Server {
    pub fn classify(&self, code: i32, message: &str) -> ErrorClass {
        let mentions = |phrase| message.to_lowercase().contains(phrase);
        let is_documentdb = matches!(self.product, Product::DocumentDb5 | Product::DocumentDb8);
        match code {
            462 | 16500 => ErrorClass::Throttled(retry_after(message)),
            // Cosmos DB's server-side retry has waited for request units, and given up.
            50 if mentions("rate limiting: true") => ErrorClass::Throttled(retry_after(message)),
            50 => ErrorClass::TimedOut,
            18 => ErrorClass::Credential,
            13 => ErrorClass::Permission,
            8000 => classify_atlas(&message.to_lowercase()),
            2 | 20 | 115 | 301 | 303 if mentions("retryable writes") => {
                ErrorClass::NoRetryableWrites
            }
            9 if mentions("unrecognized field: 'txnnumber'") => ErrorClass::NoRetryableWrites,
            2 if mentions("does not have journaling enabled") => ErrorClass::NoJournal,
            59 | 115 | 303 | 304 | 40324 => ErrorClass::Unsupported,
            148 => ErrorClass::NoMajorityReads,
            26 => ErrorClass::NoCollection,
            166 => ErrorClass::UnfitCollection,
            20 | 72 if mentions("time-series") => ErrorClass::UnfitCollection,
            136 if mentions("modifychangestreams") => ErrorClass::StreamsDisabled,
            // DocumentDB uses this code both for disabled streams and for an expired position.
            136 if is_documentdb && mentions("enable") => ErrorClass::StreamsDisabled,
            136 | 260 | 280 | 286 => ErrorClass::HistoryLost,
            72 if mentions("expired resume token") => ErrorClass::HistoryLost,
            47 => ErrorClass::NoImage,
            40573 => ErrorClass::StreamsNeedOplog,
            72 if mentions("shard key") => ErrorClass::NeedsSeparateCommand,
            20 if mentions("shard key") => ErrorClass::Faulty(Fault::ShardKeyChanged),
            61 | 31025 => ErrorClass::Faulty(Fault::ShardKeyMissing),
            11000 | 11001 => ErrorClass::Faulty(Fault::Duplicate),
            28 => ErrorClass::Faulty(Fault::PathBlocked),
            121 => ErrorClass::Faulty(Fault::Validator),
            _ if CONTENT.contains(&code) => ErrorClass::Faulty(Fault::Content),
            _ if INTERRUPTED.contains(&code) => ErrorClass::Interrupted,
            _ if UNABLE.contains(&code) => ErrorClass::Unavailable,
            _ => ErrorClass::Unknown,
        }
    }
}

/// The proxy in front of Atlas Free and Flex uses one code for all its errors.
fn classify_atlas(message: &str) -> ErrorClass {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let known = [
        (&["bad auth"][..], ErrorClass::Credential),
        (&["user is not allowed", "not authorized"], ErrorClass::Permission),
        (&["quota", "already using"], ErrorClass::Quota),
        (&["not allowed", "not_allowed", "disallowed", "nsinfo"], ErrorClass::Unsupported),
    ];
    let found = known.into_iter().find(|(phrases, _)| mentions(phrases));
    found.map_or(ErrorClass::Unknown, |(_, class)| class)
}

/// Cosmos DB says how long to wait in its message.
fn retry_after(message: &str) -> Duration {
    let asked = message
        .split_once("RetryAfterMs=")
        .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    Duration::from_millis(asked.unwrap_or(DEFAULT_WAIT_MS).clamp(1, MAX_WAIT_MS))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::server::Service;

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn any_pause_is_read_within_bounds(millis: u64, before in "[^R]*", after in "\\D.*") {
            let message = format!("{before}RetryAfterMs={millis}{after}");
            prop_assert_eq!(retry_after(&message).as_millis() as u64, millis.clamp(1, MAX_WAIT_MS));
        }

        #[test]
        fn no_echo_of_a_key_makes_a_duplicate_anything_else(
            echo in "(shard key|retryable writes|quota|time-series|.){0,4}",
        ) {
            let class = Server::assumed(Service::Atlas).classify(11000, &echo);
            prop_assert_eq!(class, ErrorClass::Faulty(Fault::Duplicate));
        }
    }
}
