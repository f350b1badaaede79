//! From an error of the driver or the server to a problem, and what to do next.

use std::error::Error as _;
use std::time::Duration;

use bson::{Bson, Document};
use eclusa_config::SignIn;
use eclusa_core::server::{ErrorClass, Fault, Feature};
use eclusa_core::{Problem, excerpt, problem};
use mongodb::error::{Error, ErrorKind, WriteFailure};
use tokio::time::Instant;

use crate::Database;
use crate::unreachable::{quoted_error, refuses_credential, too_old};

#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) problem: Problem,
    pub disposition: Disposition,
    /// That of the server's reply, or of its silence past the timeout.
    pub(crate) class: Option<ErrorClass>,
    /// The connection broke after the command was sent, so the server may yet get it.
    pub(crate) is_unanswered: bool,
}

/// What became of an operation that failed, and so what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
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
    pub(crate) fn new(problem: Problem, disposition: Disposition) -> Self {
        Self { problem, disposition, class: None, is_unanswered: false }
    }

    pub(crate) fn is_class(&self, class: ErrorClass) -> bool {
        self.class == Some(class)
    }

    /// The server's own words.
    pub(crate) fn cause(&self) -> &str {
        self.problem.details().get("cause").and_then(|cause| cause.as_str()).unwrap_or_default()
    }
}

impl Disposition {
    pub(crate) fn is_in_doubt(self) -> bool {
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
    pub(crate) fn explain(&self, error: &Error) -> Failure {
        let blocked = |problem| Failure::new(problem, Disposition::Blocked);
        let interrupted = |cause: &dyn ToString| {
            Failure::new(
                problem!("server_unreachable-interrupted", cause = excerpt(&cause.to_string())),
                Disposition::Unknown,
            )
        };
        if let Some(lost) = error.get_custom::<Problem>() {
            return Failure::new(lost.clone(), Disposition::Unknown);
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
                    failure if failure.disposition == Disposition::Refused => {
                        Failure { disposition: Disposition::Unexplained, ..failure }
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
                Disposition::Refused,
            ),
            other => Failure { is_unanswered: true, ..interrupted(other) },
        }
    }

    /// Explains an operation that ran out of time. Soon after a refused credential that is the
    /// cause, since the driver then sets the node aside and has everybody wait for it.
    pub(crate) fn explain_silence(&self, entry: &str, disposition: Disposition) -> Failure {
        let is_recent = |at: Instant| at.elapsed() < self.connection.timeout + SET_ASIDE;
        match self.refused_at.lock().is_some_and(is_recent) {
            true => Failure::new(self.credential_refused(), disposition),
            false => {
                Failure { class: Some(ErrorClass::TimedOut), ..self.timed_out(entry, disposition) }
            }
        }
    }

    /// Explains the failure of one document or statement.
    pub(crate) fn explain_write(
        &self,
        code: i32,
        message: &str,
        details: Option<&Document>,
    ) -> Failure {
        let failure = self.explain_code(code, message);
        let said = |entry| server_said(entry, code, message);
        let problem = match failure.class {
            Some(ErrorClass::Faulty(Fault::Duplicate)) => match duplicate_index(message) {
                Some("_id_" | "_id") => said("duplicate_key"),
                _ => said("duplicate_key-index"),
            },
            Some(ErrorClass::Faulty(Fault::Validator)) => {
                let rules = details.and_then(|details| details.get("details")).cloned();
                let reason = rules.map(|rules| Bson::into_relaxed_extjson(rules).to_string());
                server_said("write_refused-validator", code, reason.as_deref().unwrap_or(message))
            }
            Some(ErrorClass::Faulty(Fault::Content | Fault::PathBlocked)) => {
                said("write_refused-other")
            }
            Some(ErrorClass::Unknown) => said("server_failed-unexplained"),
            _ => failure.problem,
        };
        Failure { problem, ..failure }
    }

    fn explain_code(&self, code: i32, message: &str) -> Failure {
        let server = self.known();
        let class = server.classify(code, message);
        let said = |entry| server_said(entry, code, message);
        let (problem, disposition) = match class {
            ErrorClass::Throttled(pause) => (said("throttled"), Disposition::Throttled(pause)),
            ErrorClass::TimedOut => (
                self.timed_out("timeout-operation", Disposition::Unknown).problem,
                Disposition::Unknown,
            ),
            ErrorClass::Interrupted => {
                (said("server_unreachable-interrupted"), Disposition::Unknown)
            }
            ErrorClass::Unable => (said("server_failed"), Disposition::Blocked),
            ErrorClass::Quota => (said("server_failed-quota"), Disposition::Blocked),
            ErrorClass::Credential => (self.note_refusal(), Disposition::Blocked),
            ErrorClass::Permission => (self.permission_denied(message), Disposition::Blocked),
            ErrorClass::Unsupported => (said("query_refused-unsupported"), Disposition::Blocked),
            ErrorClass::NoRetryableWrites => {
                (problem!("retryable_writes_unsupported"), Disposition::Blocked)
            }
            ErrorClass::UnfitCollection => (said("server_failed-collection"), Disposition::Blocked),
            ErrorClass::NoJournal => {
                self.server.lock().mark_unsupported(Feature::Journal);
                (said("server_failed"), Disposition::Throttled(Duration::ZERO))
            }
            ErrorClass::NoMajorityReads
            | ErrorClass::NoCollection
            | ErrorClass::StreamsDisabled
            | ErrorClass::StreamsNeedOplog
            | ErrorClass::NoImage
            | ErrorClass::HistoryLost => (said("query_refused"), Disposition::Blocked),
            ErrorClass::Faulty(Fault::ShardKeyMissing) => {
                (said("write_refused-shard_key"), Disposition::Refused)
            }
            ErrorClass::WantsOwnCommand | ErrorClass::Faulty(Fault::ShardKeyChanged) => {
                (said("write_refused-shard_key_changed"), Disposition::Refused)
            }
            ErrorClass::Faulty(_) => (said("query_refused"), Disposition::Refused),
            ErrorClass::Unknown => (said("query_refused"), Disposition::Unexplained),
        };
        Failure { class: Some(class), ..Failure::new(problem, disposition) }
    }

    fn permission_denied(&self, message: &str) -> Problem {
        if self.connection.sign_in == SignIn::Never {
            return problem!("credential_refused-needed");
        }
        // The server's message goes on to echo the whole command.
        let cause = message.split_once(" {").map_or(message, |(head, _)| head);
        problem!("permission_denied", cause = excerpt(cause), database = self.connection.database)
    }

    pub(crate) fn note_refusal(&self) -> Problem {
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
pub(crate) fn unconfirmed(message: &str) -> Failure {
    Failure::new(problem!("timeout-write_concern", cause = excerpt(message)), Disposition::Unknown)
}

/// The unique index that a duplicate's message names. It comes before the key, which is the user's text.
pub(crate) fn duplicate_index(message: &str) -> Option<&str> {
    message.split_once(" index: ")?.1.split(' ').next()
}

fn server_said(entry: &str, code: i32, message: &str) -> Problem {
    problem!(entry, cause = excerpt(message), server_code = code).with("server_code", code)
}
