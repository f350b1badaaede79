//! Maps an error of the driver or the server to a problem, and to what to do next.

use std::error::Error as _;
use std::time::Duration;

use bson::{Bson, Document};
use eclusa_config::SignIn;
use eclusa_core::server::{ErrorClass, Fault, Feature};
use eclusa_core::{Problem, excerpt, problem};
use mongodb::error::{Error, ErrorKind, WriteFailure};
use tokio::time::Instant;

use crate::Database;
use crate::collision::Collision;
use crate::unreachable::{quoted_error, refuses_credential, too_old};

#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) problem: Problem,
    pub disposition: Disposition,
    /// The class of the server's error, or `TimedOut` if the server did not answer in time.
    pub(crate) class: Option<ErrorClass>,
    /// The connection broke after the command was sent, so the server may still receive it.
    pub(crate) is_unanswered: bool,
    /// The unique key on which a single write has collided, if the server reports it.
    pub(crate) collision: Option<Box<Collision>>,
}

/// The outcome of a failed operation, which decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The operation may have taken effect. An immediate retry may succeed.
    Unknown,
    /// The operation may have taken effect, and it is unknown whether its content is at fault.
    Unexplained,
    /// The operation had no effect, and the server asks for a pause of this length.
    Throttled(Duration),
    /// The operation had no effect, and will fail until the server or the settings change.
    Blocked,
    /// The operation had no effect, and its content is at fault.
    Refused,
}

/// The driver's heartbeat interval, which is how long it may avoid a node after an error.
const DRIVER_HEARTBEAT: Duration = Duration::from_secs(10);

impl Failure {
    pub(crate) fn new(problem: Problem, disposition: Disposition) -> Self {
        Self { problem, disposition, class: None, is_unanswered: false, collision: None }
    }

    pub fn blocked(problem: Problem) -> Self {
        Self::new(problem, Disposition::Blocked)
    }

    pub(crate) fn is_class(&self, class: ErrorClass) -> bool {
        self.class == Some(class)
    }

    pub(crate) fn is_throttled(&self) -> bool {
        matches!(self.disposition, Disposition::Throttled(_))
    }

    /// Whether the operation's content is at fault, or may be.
    pub(crate) fn may_blame_content(&self) -> bool {
        matches!(self.disposition, Disposition::Refused | Disposition::Unexplained)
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
        let blocked = Failure::blocked;
        let interrupted = |cause: &dyn ToString| {
            let cause = excerpt(&cause.to_string());
            Failure::new(
                problem!("server_unreachable-interrupted", cause = cause),
                Disposition::Unknown,
            )
        };
        let collision = || error.server_response().and_then(|reply| Collision::in_reply(reply));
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
            ErrorKind::Authentication { .. } => match source(error) {
                Some(source) if matches!(*source.kind, ErrorKind::Io(_)) => {
                    interrupted(&source.kind)
                }
                _ => blocked(self.note_refusal()),
            },
            // Another operation has failed to connect, while this one waited for a connection.
            ErrorKind::ConnectionPoolCleared { message, .. } => match quoted_error(message) {
                Some(cause) if refuses_credential(cause) => blocked(self.note_refusal()),
                cause => interrupted(&cause.unwrap_or(message)),
            },
            // For a whole command, these codes may be about an option, such as the write concern.
            ErrorKind::Command(error) if matches!(error.code, 2 | 9 | 14) => {
                let mut failure = self.explain_code(error.code, &error.message);
                if failure.disposition == Disposition::Refused {
                    failure.disposition = Disposition::Unexplained;
                }
                failure
            }
            ErrorKind::Command(error) => {
                Failure { collision: collision(), ..self.explain_code(error.code, &error.message) }
            }
            ErrorKind::Write(WriteFailure::WriteError(error)) => {
                let failure =
                    self.explain_write(error.code, &error.message, error.details.as_ref());
                Failure { collision: collision(), ..failure }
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

    /// Explains a timeout. If the credential was refused recently, the refusal is the cause: the
    /// driver then avoids the node, and every operation waits for it.
    pub(crate) fn explain_timeout(&self, entry: &str, disposition: Disposition) -> Failure {
        let is_recent = |at: Instant| at.elapsed() < self.connection.timeout + DRIVER_HEARTBEAT;
        if self.refused_at.lock().is_some_and(is_recent) {
            return Failure::new(self.credential_refused(), disposition);
        }
        let class = Some(ErrorClass::TimedOut);
        Failure { class, ..Failure::new(self.timed_out(entry), disposition) }
    }

    /// Explains the failure of one document or statement.
    pub(crate) fn explain_write(
        &self,
        code: i32,
        message: &str,
        details: Option<&Document>,
    ) -> Failure {
        let failure = self.explain_code(code, message);
        let said = |entry| from_server(entry, code, message);
        let problem = match failure.class {
            Some(ErrorClass::Faulty(Fault::Duplicate)) => match duplicate_index(message) {
                Some("_id_" | "_id") => said("duplicate_key"),
                _ => said("duplicate_key-index"),
            },
            Some(ErrorClass::Faulty(Fault::Validator)) => {
                let rules = details.and_then(|details| details.get("details")).cloned();
                let reason = rules.map(|rules| Bson::into_relaxed_extjson(rules).to_string());
                from_server("write_refused-validator", code, reason.as_deref().unwrap_or(message))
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
        use Disposition::{Blocked, Refused, Throttled, Unexplained, Unknown};

        let class = self.known().classify(code, message);
        let said = |entry| from_server(entry, code, message);
        let (problem, disposition) = match class {
            ErrorClass::Throttled(pause) => (said("throttled"), Throttled(pause)),
            ErrorClass::TimedOut => (self.timed_out("timeout-operation"), Unknown),
            ErrorClass::Interrupted => (said("server_unreachable-interrupted"), Unknown),
            ErrorClass::Unavailable => (said("server_failed"), Blocked),
            ErrorClass::Quota => (said("server_failed-quota"), Blocked),
            ErrorClass::Credential => (self.note_refusal(), Blocked),
            ErrorClass::Permission => (self.permission_denied(message), Blocked),
            ErrorClass::Unsupported => (said("query_refused-unsupported"), Blocked),
            ErrorClass::NoRetryableWrites => (problem!("retryable_writes_unsupported"), Blocked),
            ErrorClass::UnfitCollection => (said("server_failed-collection"), Blocked),
            ErrorClass::NoJournal => {
                self.server.lock().mark_unsupported(Feature::Journal);
                (said("server_failed"), Throttled(Duration::ZERO))
            }
            ErrorClass::NoMajorityReads
            | ErrorClass::NoCollection
            | ErrorClass::StreamsDisabled
            | ErrorClass::StreamsNeedOplog
            | ErrorClass::NoImage
            | ErrorClass::HistoryLost => (said("query_refused"), Blocked),
            ErrorClass::Faulty(Fault::ShardKeyMissing) => {
                (said("write_refused-shard_key"), Refused)
            }
            ErrorClass::NeedsSeparateCommand | ErrorClass::Faulty(Fault::ShardKeyChanged) => {
                (said("write_refused-shard_key_changed"), Refused)
            }
            ErrorClass::Faulty(_) => (said("query_refused"), Refused),
            ErrorClass::Unknown => (said("query_refused"), Unexplained),
        };
        Failure { class: Some(class), ..Failure::new(problem, disposition) }
    }

    fn permission_denied(&self, message: &str) -> Problem {
        if self.connection.sign_in == SignIn::Never {
            return problem!("credential_refused-needed");
        }
        // The rest of the server's message repeats the whole command.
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

/// The driver's error that this one wraps.
pub(crate) fn source(error: &Error) -> Option<&Error> {
    error.source()?.downcast_ref::<Box<Error>>().map(Box::as_ref)
}

/// What the server said, if the problem quotes it.
pub(crate) fn cause(problem: &Problem) -> &str {
    problem.details().get("cause").and_then(|cause| cause.as_str()).unwrap_or_default()
}

/// The index named in a duplicate key error. The name comes before the key, which is user data.
pub(crate) fn duplicate_index(message: &str) -> Option<&str> {
    message.split_once(" index: ")?.1.split(' ').next()
}

fn from_server(entry: &str, code: i32, message: &str) -> Problem {
    problem!(entry, cause = excerpt(message), server_code = code).with("server_code", code)
}
