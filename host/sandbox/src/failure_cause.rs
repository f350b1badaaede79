//! Why a call failed, and so who is at fault.

use std::{fmt, io};

use eclusa_core::{Code, Problem};

/// Only the host decides the cause, so a guest cannot shift the blame for its failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureCause {
    /// The guest returned a problem.
    Answered,
    /// The guest crashed, or asked for something forbidden.
    Trapped,
    /// The guest exceeded one of the application's limits.
    OverLimit,
    /// The server, the store or the consumer of the output failed, or kept the guest waiting.
    Waiting,
    /// The host could not provide the resources that the guest's limits allow.
    Starved,
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub failure_cause: FailureCause,
    pub problem: Problem,
}

impl CallError {
    /// The error for a guest's action that the host has refused.
    pub fn refused(problem: Problem) -> Self {
        match problem.is(Code::LimitExceeded) {
            true => Self { failure_cause: FailureCause::OverLimit, problem },
            false => Self { failure_cause: FailureCause::Trapped, problem },
        }
    }

    pub(crate) fn starved(problem: Problem) -> Self {
        Self { failure_cause: FailureCause::Starved, problem }
    }

    /// Whether the guest, or its input, is the cause. If not, the same call may work later.
    pub fn is_guest_fault(&self) -> bool {
        !matches!(self.failure_cause, FailureCause::Waiting | FailureCause::Starved)
    }
}

/// A problem from outside the sandbox is not the guest's fault.
impl From<Problem> for CallError {
    fn from(problem: Problem) -> Self {
        Self { failure_cause: FailureCause::Waiting, problem }
    }
}

impl From<CallError> for Problem {
    fn from(failed: CallError) -> Self {
        failed.problem
    }
}

/// Why the host ends a call that has done nothing wrong so far.
#[derive(Debug)]
pub(crate) enum Interruption {
    /// The caller no longer wants the result.
    Abandoned,
    WallTime,
    /// A lookup failed. The guest is not told, so it cannot mistake the failure for "not found".
    LookupFailed(Problem),
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abandoned => f.write_str("the run was abandoned"),
            Self::WallTime => f.write_str("the call took too long"),
            Self::LookupFailed(problem) => problem.fmt(f),
        }
    }
}

impl std::error::Error for Interruption {}

/// Whether the OS refused a resource. Guests can only ask for memory, after their limit is checked.
pub(crate) fn is_out_of_resources(error: &wasmtime::Error) -> bool {
    #[cfg(unix)]
    if error.is::<rustix::io::Errno>() {
        return true;
    }
    error.is::<io::Error>() || error.is::<wasmtime::OutOfMemory>()
}
