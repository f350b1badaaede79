//! The problem codes that the host acts on, who is at fault for each, and whether to try again.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::Problem;

/// Who must act before the operation can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Party {
    /// The caller, whose request is malformed or not allowed.
    Caller,
    /// The author of the configuration or of the command, which is invalid or names something missing.
    Configuration,
    /// The operator, or nobody: the state of a job, a queue or a message does not allow it now.
    State,
    /// The author of a plugin, which crashed or asked for something forbidden.
    Plugin,
    /// The administrator of the MongoDB server, or of the network to it.
    Server,
    /// The administrator of this host: its store, its files, its key or its memory.
    Host,
    /// The code alone does not say, as for a document that is refused, or a plugin's own code.
    Other,
}

macro_rules! codes {
    ($($party:ident: $($code:ident),+;)+) => {
        /// A problem's code, for the codes that the host or a front end acts on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Code {
            $($($code,)+)+
            #[serde(other)]
            Other,
        }

        impl Code {
            fn party(self) -> Party {
                match self {
                    $($(Self::$code)|+ => Party::$party,)+
                    Self::Other => Party::Other,
                }
            }
        }
    };
}

codes! {
    Caller: Forbidden, PayloadInvalid, RequestInvalid, RevisionMismatch, Unauthorized;
    Configuration: ConfigInvalid, InUse, NotFound, OperatorForbidden, ParameterInvalid,
        ParameterMissing, PlaceholderInFieldName, PlaceholderNotAllowed, PlaceholderUnknown,
        PluginIncompatible, PluginInvalid, PostCollectUnsafe, StageForbidden, StageUnknown,
        UriHasCredentials, UsageInvalid, VerifyUnsupported;
    State: CheckpointMismatch, HistoryLost, JobBusy, JobDisabled,
    JobIncomplete, MessageNotDead, MessageNotPending,
        OutboxFull, PluginDiffers, PostCollectWaiting, RetryOverwrites, SettingsReject,
        SourceReplaced, WatchEnded, WebhookGone;
    Plugin: PluginDenied, PluginRefuses, PluginTrapped, ProbationFailed;
    Server: CertificateInvalid, CredentialRefused, MajorityStalled, PermissionDenied,
        PostCollectOwed, ServerFailed, ServerTooOld, ServerUnreachable, Throttled, Timeout;
    Host: HostStarved, Internal, IoFailed, SecretExposed, SecretFileUnreadable, SecretKeyMissing,
        SecretKeyReadOnly, SecretKeyWrong,
        StoreFailed;
    Other: CollectionNotFound, DocumentSetAside, DocumentTooLate, DuplicateKey, IndexNeeded,
        LimitExceeded, NoMatch, PostCollectParked, QueryRefused, SchemaViolated, ShardKeyNeeded,
        WatchUnsupported, WatermarkNotDate, WebhookUnreachable;
}

impl Code {
    pub(super) fn parse(code: &str) -> Self {
        Self::deserialize(StrDeserializer::<Error>::new(code)).unwrap_or(Self::Other)
    }
}

impl Problem {
    /// Who must act to fix this problem.
    pub fn party(&self) -> Party {
        self.kind().party()
    }

    /// Whether the same operation may succeed later, with no change to it or to the configuration.
    pub fn is_transient(&self) -> bool {
        use Code::*;
        matches!(self.kind(), JobBusy | OutboxFull | PostCollectWaiting | HostStarved | StoreFailed)
            || matches!(self.kind(), MajorityStalled | ServerUnreachable | Throttled | Timeout)
            || self.is(WebhookUnreachable)
    }

    #[doc(hidden)]
    pub fn kind(&self) -> Code {
        Code::parse(self.code())
    }

    #[doc(hidden)]
    pub fn is(&self, code: Code) -> bool {
        self.kind() == code
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem;

    #[test]
    fn a_code_tells_who_must_act_and_whether_to_try_again() {
        for (problem, party, is_transient) in [
            (problem!("job_busy-lease"), Party::State, true),
            (problem!("host_starved-files"), Party::Host, true),
            (problem!("credential_refused-needed"), Party::Server, false),
            (problem!("config_invalid-store"), Party::Configuration, false),
            (problem!("receipts_gone"), Party::Other, false),
        ] {
            assert_eq!(
                (problem.party(), problem.is_transient()),
                (party, is_transient),
                "{problem}"
            );
        }
    }
}
