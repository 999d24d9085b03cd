//! Why a machine's request is not granted.

use crate::faults::printable;
use crate::kube::KubeError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// 404
    #[error("{0}")]
    Unknown(String),
    /// 409
    #[error("{0}")]
    Denied(String),
    /// 409, with a code by which an agent tells that it only has to wait.
    #[error("the Node `{0}` is Ready")]
    NodeReady(String),
    /// 403, and the same whatever the cause, since the caller may be anybody.
    #[error("this machine is not in the inventory yet, or could not prove itself; the fleet page says which")]
    Unproven,
    /// 429
    #[error("too many requests")]
    TooFrequent,
    /// 503
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub fn unavailable(cause: impl ToString) -> Refusal {
        Refusal::Unavailable(printable(&cause.to_string(), 600))
    }
}

impl From<KubeError> for Refusal {
    fn from(error: KubeError) -> Refusal {
        Refusal::unavailable(format!("the Kubernetes API failed: {error}"))
    }
}

macro_rules! deny_if {
    ($condition:expr, $($reason:tt)+) => {
        if $condition {
            return Err($crate::control::Refusal::Denied(format!($($reason)+)));
        }
    };
}
pub(super) use deny_if;
