//! From an error of the driver or the server to a problem, and what to do next.

use std::error::Error as _;
use std::time::Duration;

use bson::{Bson, Document};
use mongodb::error::{Error, ErrorKind, WriteFailure};
use tokio::time::Instant;

use super::Database;
use super::unreachable::{quoted_error, refuses_credential, too_old};
use crate::config::SignIn;
use crate::problem::{Problem, excerpt, problem};
use crate::server::{Fault, Feature, Meaning};

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) problem: Problem,
    pub(crate) fate: Fate,
    /// That of the server's reply, or of its silence past the timeout.
    pub(super) meaning: Option<Meaning>,
    /// The connection broke after the command was sent, so the server may yet get it.
    pub(super) is_unanswered: bool,
}

/// What became of an operation that failed, and so what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It may have taken effect, and may well work if it is sent again now.
    Unknown,
    /// It may have taken effect, and nothing says whether its content is at fault.
    Unexplained,
    /// It was not done, and the server asks for this long a pause.
    Throttled(Duration),
    /// It was not done, and will not be until the server or the settings change.
    Blocked,
    /// It was not done, and its own content is known to be at fault.
    Refused,
}

/// The driver's heartbeat, which is how long it may leave a node aside.
const SET_ASIDE: Duration = Duration::from_secs(10);

impl Failure {
    pub(super) fn new(problem: Problem, fate: Fate) -> Self {
        Self { problem, fate, meaning: None, is_unanswered: false }
    }

    pub(super) fn means(&self, meaning: Meaning) -> bool {
        self.meaning == Some(meaning)
    }

    /// The server's own words.
    pub(super) fn cause(&self) -> &str {
        self.problem.details().get("cause").and_then(|cause| cause.as_str()).unwrap_or_default()
    }
}

impl Fate {
    pub(super) fn is_in_doubt(self) -> bool {
        matches!(self, Self::Unknown | Self::Unexplained)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        failure.problem
    }
}

impl Database {
    /// Explains the failure of a whole operation.
    pub(super) fn explain(&self, error: &Error) -> Failure {
        let blocked = |problem| Failure::new(problem, Fate::Blocked);
        let interrupted = |cause: &dyn ToString| {
            Failure::new(
                problem!("server_unreachable-interrupted", cause = excerpt(&cause.to_string())),
                Fate::Unknown,
            )
        };
        if let Some(lost) = error.get_custom::<Problem>() {
            return Failure::new(lost.clone(), Fate::Unknown);
        }
        match &*error.kind {
            ErrorKind::ServerSelection { message, .. } => blocked(self.unreachable(message)),
            ErrorKind::DnsResolve { message, .. } => {
                blocked(problem!("server_unreachable-dns", cause = excerpt(message)))
            }
            ErrorKind::IncompatibleServer { message, .. } => blocked(too_old(message)),
            ErrorKind::InvalidTlsConfig { message, .. } => {
                blocked(problem!("certificate_invalid-other", cause = message))
            }
            ErrorKind::Authentication { .. } => {
                match error.source().and_then(|source| source.downcast_ref::<Box<Error>>()) {
                    Some(source) if matches!(*source.kind, ErrorKind::Io(_)) => {
                        interrupted(&source.kind)
                    }
                    _ => blocked(self.note_refusal()),
                }
            }
            // Another operation has failed to connect, while this one waited for a connection.
            ErrorKind::ConnectionPoolCleared { message, .. } => match quoted_error(message) {
                Some(cause) if refuses_credential(cause) => blocked(self.note_refusal()),
                cause => interrupted(&cause.unwrap_or(message)),
            },
            // Of a whole command, these may as well be about an option, such as its write concern.
            ErrorKind::Command(error) if matches!(error.code, 2 | 9 | 14) => {
                match self.explain_code(error.code, &error.message) {
                    failure if failure.fate == Fate::Refused => {
                        Failure { fate: Fate::Unexplained, ..failure }
                    }
                    failure => failure,
                }
            }
            ErrorKind::Command(error) => self.explain_code(error.code, &error.message),
            ErrorKind::Write(WriteFailure::WriteError(error)) => {
                self.explain_write(error.code, &error.message, error.details.as_ref())
            }
            ErrorKind::Write(WriteFailure::WriteConcernError(error)) => unconfirmed(&error.message),
            kind @ (ErrorKind::InvalidArgument { .. }
            | ErrorKind::Bson(_)
            | ErrorKind::BsonSerialization(_)) => Failure::new(
                problem!("query_refused", cause = excerpt(&kind.to_string())),
                Fate::Refused,
            ),
            other => Failure { is_unanswered: true, ..interrupted(other) },
        }
    }

    /// Explains an operation that ran out of time. Soon after a refused credential that is the
    /// cause, since the driver then sets the node aside and has everybody wait for it.
    pub(super) fn explain_silence(&self, entry: &str, fate: Fate) -> Failure {
        let is_recent = |at: Instant| at.elapsed() < self.connection.timeout + SET_ASIDE;
        match self.refused_at.lock().is_some_and(is_recent) {
            true => Failure::new(self.credential_refused(), fate),
            false => Failure { meaning: Some(Meaning::TimedOut), ..self.timed_out(entry, fate) },
        }
    }

    /// Explains the failure of one document or statement.
    pub(super) fn explain_write(
        &self,
        code: i32,
        message: &str,
        details: Option<&Document>,
    ) -> Failure {
        let failure = self.explain_code(code, message);
        let said = |entry| server_said(entry, code, message);
        let problem = match failure.meaning {
            Some(Meaning::Faulty(Fault::Duplicate)) => match duplicate_index(message) {
                Some("_id_" | "_id") => said("duplicate_key"),
                _ => said("duplicate_key-index"),
            },
            Some(Meaning::Faulty(Fault::Validator)) => {
                let rules = details.and_then(|details| details.get("details")).cloned();
                let reason = rules.map(|rules| Bson::into_relaxed_extjson(rules).to_string());
                server_said("write_refused-validator", code, reason.as_deref().unwrap_or(message))
            }
            Some(Meaning::Faulty(Fault::Content | Fault::PathBlocked)) => {
                said("write_refused-other")
            }
            Some(Meaning::Unknown) => said("server_failed-unexplained"),
            _ => failure.problem,
        };
        Failure { problem, ..failure }
    }

    fn explain_code(&self, code: i32, message: &str) -> Failure {
        let server = self.known();
        let meaning = server.meaning(code, message);
        let said = |entry| server_said(entry, code, message);
        let (problem, fate) = match meaning {
            Meaning::Throttled(pause) => (said("throttled"), Fate::Throttled(pause)),
            Meaning::TimedOut => {
                (self.timed_out("timeout-operation", Fate::Unknown).problem, Fate::Unknown)
            }
            Meaning::Interrupted => (said("server_unreachable-interrupted"), Fate::Unknown),
            Meaning::Unable => (said("server_failed"), Fate::Blocked),
            Meaning::Quota => (said("server_failed-quota"), Fate::Blocked),
            Meaning::Credential => (self.note_refusal(), Fate::Blocked),
            Meaning::Permission => (self.permission_denied(message), Fate::Blocked),
            Meaning::Unsupported => (said("query_refused-unsupported"), Fate::Blocked),
            Meaning::NoRetryableWrites => (problem!("retryable_writes_unsupported"), Fate::Blocked),
            Meaning::UnfitCollection => (said("server_failed-collection"), Fate::Blocked),
            Meaning::NoJournal => {
                self.server.lock().forgo(Feature::Journal);
                (said("server_failed"), Fate::Throttled(Duration::ZERO))
            }
            Meaning::NoMajorityReads
            | Meaning::NoCollection
            | Meaning::StreamsDisabled
            | Meaning::StreamsNeedOplog
            | Meaning::NoImage
            | Meaning::HistoryLost => (said("query_refused"), Fate::Blocked),
            Meaning::Faulty(Fault::ShardKeyMissing) => {
                (said("write_refused-shard_key"), Fate::Refused)
            }
            Meaning::WantsOwnCommand | Meaning::Faulty(Fault::ShardKeyChanged) => {
                (said("write_refused-shard_key_changed"), Fate::Refused)
            }
            Meaning::Faulty(_) => (said("query_refused"), Fate::Refused),
            Meaning::Unknown => (said("query_refused"), Fate::Unexplained),
        };
        Failure { meaning: Some(meaning), ..Failure::new(problem, fate) }
    }

    fn permission_denied(&self, message: &str) -> Problem {
        if self.connection.sign_in == SignIn::Never {
            return problem!("credential_refused-needed");
        }
        // The server's message goes on to echo the whole command.
        let cause = message.split_once(" {").map_or(message, |(head, _)| head);
        problem!("permission_denied", cause = excerpt(cause), database = self.connection.database)
    }

    pub(super) fn note_refusal(&self) -> Problem {
        *self.refused_at.lock() = Some(Instant::now());
        self.credential_refused()
    }

    fn credential_refused(&self) -> Problem {
        let connection = &self.connection;
        if connection.sign_in == SignIn::Certificate {
            return problem!("credential_refused-certificate");
        }
        problem!(
            "credential_refused-wrong",
            username = connection.username.as_deref().unwrap_or_default(),
            auth_database = connection.auth_database
        )
    }
}

/// The write was applied, but not by as many nodes as the write concern asks.
pub(super) fn unconfirmed(message: &str) -> Failure {
    Failure::new(problem!("timeout-write_concern", cause = excerpt(message)), Fate::Unknown)
}

/// The unique index that a duplicate's message names. It comes before the key, which is the user's text.
pub(super) fn duplicate_index(message: &str) -> Option<&str> {
    message.split_once(" index: ")?.1.split(' ').next()
}

fn server_said(entry: &str, code: i32, message: &str) -> Problem {
    problem!(entry, cause = excerpt(message), server_code = code).with("server_code", code)
}
