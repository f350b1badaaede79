//! How a call ends when it gives no result, and so who is at fault.

use std::{fmt, io};

use eclusa_core::{Code, Problem};

/// Only the host decides it. Nothing that a guest says can lay its failure on another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureCause {
    /// The guest gave a problem of its own.
    Answered,
    /// It crashed, or asked for something forbidden.
    Trapped,
    /// It passed one of the application's limits.
    OverLimit,
    /// The server, the store or the reader of its output failed it, or kept it waiting.
    Waiting,
    /// The host could not give it what it is entitled to.
    Starved,
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub failure_cause: FailureCause,
    pub problem: Problem,
}

impl CallError {
    /// The host has refused what a guest did.
    pub fn refused(problem: Problem) -> Self {
        let is_limit = problem.is(Code::LimitExceeded);
        Self {
            failure_cause: if is_limit { FailureCause::OverLimit } else { FailureCause::Trapped },
            problem,
        }
    }

    /// Whether the guest, or its input, is the cause. If not, the same call may work later.
    pub fn is_guest_fault(&self) -> bool {
        !matches!(self.failure_cause, FailureCause::Waiting | FailureCause::Starved)
    }
}

/// A problem that comes from outside the sandbox is none of the guest's.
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
    /// For a reason of the caller's own.
    Abandoned,
    WallTime,
    /// A lookup has failed. The guest is not told, so that it cannot take that for "not found".
    Unanswered(Problem),
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abandoned => f.write_str("the run was abandoned"),
            Self::WallTime => f.write_str("the call took too long"),
            Self::Unanswered(problem) => problem.fmt(f),
        }
    }
}

impl std::error::Error for Interruption {}

/// Whether the operating system has refused something. A guest has no way to ask it for more than
/// memory, and its own limit is checked first.
pub(crate) fn is_shortage(error: &wasmtime::Error) -> bool {
    #[cfg(unix)]
    if error.is::<rustix::io::Errno>() {
        return true;
    }
    error.is::<io::Error>() || error.is::<wasmtime::OutOfMemory>()
}
