//! What a server's error means.
//!
//! A message can echo the caller's own text, so it is read only where the code is ambiguous.

use std::time::Duration;

use super::{Product, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorClass {
    /// It asks for this long a pause.
    Throttled(Duration),
    TimedOut,
    /// A node is stepping down, shutting down, recovering or cut off from its peers.
    Interrupted,
    /// It wants room, or may not write now.
    Unable,
    /// The account has used up what its plan allows.
    Quota,
    Credential,
    Permission,
    /// It lacks the command, a stage or an option.
    Unsupported,
    NoRetryableWrites,
    /// A server before 6.1 can run without one.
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
    /// An update changes the shard key, which only a command of one statement may.
    WantsOwnCommand,
    /// What was sent is at fault.
    Faulty(Fault),
    /// Nothing says whose fault it is.
    Unknown,
}

/// What is wrong with a command or a document.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Duplicate,
    Validator,
    ShardKeyMissing,
    /// It would change the shard key, which takes a retryable write.
    ShardKeyChanged,
    /// A path of an update leads through a stored value that is no document.
    PathBlocked,
    Content,
}

/// A router passes these on from a shard, as an error of each document.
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

/// The pause where a server names none, and the longest that is taken.
const PAUSE: u64 = 100;
const LONGEST_PAUSE: u64 = 60_000;

impl Server {
    pub fn classify(&self, code: i32, message: &str) -> ErrorClass {
        let says = |sign| message.to_lowercase().contains(sign);
        let is_documentdb = matches!(self.product, Product::DocumentDb5 | Product::DocumentDb8);
        match code {
            462 | 16500 => ErrorClass::Throttled(pause(message)),
            // Cosmos DB's server-side retry has waited for request units, and given up.
            50 if says("rate limiting: true") => ErrorClass::Throttled(pause(message)),
            50 => ErrorClass::TimedOut,
            18 => ErrorClass::Credential,
            13 => ErrorClass::Permission,
            8000 => of_atlas(&message.to_lowercase()),
            2 | 20 | 115 | 301 | 303 if says("retryable writes") => ErrorClass::NoRetryableWrites,
            9 if says("unrecognized field: 'txnnumber'") => ErrorClass::NoRetryableWrites,
            2 if says("does not have journaling enabled") => ErrorClass::NoJournal,
            59 | 115 | 303 | 304 | 40324 => ErrorClass::Unsupported,
            148 => ErrorClass::NoMajorityReads,
            26 => ErrorClass::NoCollection,
            166 => ErrorClass::UnfitCollection,
            20 | 72 if says("time-series") => ErrorClass::UnfitCollection,
            136 if says("modifychangestreams") => ErrorClass::StreamsDisabled,
            // DocumentDB has this one code for that and for a position that its log has passed.
            136 if is_documentdb && says("enable") => ErrorClass::StreamsDisabled,
            136 | 260 | 280 | 286 => ErrorClass::HistoryLost,
            72 if says("expired resume token") => ErrorClass::HistoryLost,
            47 => ErrorClass::NoImage,
            40573 => ErrorClass::StreamsNeedOplog,
            72 if says("shard key") => ErrorClass::WantsOwnCommand,
            20 if says("shard key") => ErrorClass::Faulty(Fault::ShardKeyChanged),
            61 | 31025 => ErrorClass::Faulty(Fault::ShardKeyMissing),
            11000 | 11001 => ErrorClass::Faulty(Fault::Duplicate),
            28 => ErrorClass::Faulty(Fault::PathBlocked),
            121 => ErrorClass::Faulty(Fault::Validator),
            _ if CONTENT.contains(&code) => ErrorClass::Faulty(Fault::Content),
            _ if INTERRUPTED.contains(&code) => ErrorClass::Interrupted,
            _ if UNABLE.contains(&code) => ErrorClass::Unable,
            _ => ErrorClass::Unknown,
        }
    }
}

/// The proxy before Atlas Free and Flex has one code for all that it refuses.
fn of_atlas(message: &str) -> ErrorClass {
    let says = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    let known = [
        (&["bad auth"][..], ErrorClass::Credential),
        (&["user is not allowed", "not authorized"], ErrorClass::Permission),
        (&["quota", "already using"], ErrorClass::Quota),
        (&["not allowed", "not_allowed", "disallowed", "nsinfo"], ErrorClass::Unsupported),
    ];
    known.into_iter().find(|(signs, _)| says(signs)).map_or(ErrorClass::Unknown, |(_, class)| class)
}

/// Cosmos DB says how long to wait in its message.
fn pause(message: &str) -> Duration {
    let asked = message
        .split_once("RetryAfterMs=")
        .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    Duration::from_millis(asked.unwrap_or(PAUSE).clamp(1, LONGEST_PAUSE))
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
            prop_assert_eq!(pause(&message).as_millis() as u64, millis.clamp(1, LONGEST_PAUSE));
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
