//! How far a `leave` has come. The record stays afterwards, and keeps the machine idle until `joinagent join`.

use serde::{Deserialize, Serialize};

use crate::config::Distribution;
use crate::faults::Fault;
use crate::host::FileView;
use crate::lifecycle::identity::MachineIdentity;
use crate::platform;

pub const PATH: &str = "/var/lib/joinagent/leave.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The node still works, and the leave can be given up.
    Draining,
    Stopping,
    /// The endpoint has had its chance to delete the Node.
    CleaningUp,
    Left,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Options {
    pub keeps_changes: bool,
    pub is_forced: bool,
    pub timeout_seconds: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Leave {
    pub machine: MachineIdentity,
    pub distribution: Distribution,
    /// `None` if no join had begun.
    pub node: Option<String>,
    pub options: Options,
    pub step: Step,
    /// An operator's own cordon is never lifted.
    pub has_cordoned: bool,
    pub is_node_deleted: bool,
}

impl Leave {
    /// A record that came with a cloned disk does not count.
    pub fn load(files: &FileView) -> Result<Option<Leave>, Fault> {
        let leave: Option<Leave> = super::read(files, PATH, "Move it away, and run `joinagent leave` again")?;
        Ok(leave.filter(|it| it.machine.matches(&platform::identity(files))))
    }

    /// What remains for an operator to run.
    pub fn command(&self) -> Option<String> {
        self.node.as_ref().filter(|_| !self.is_node_deleted).map(|name| format!("kubectl delete node {name}"))
    }
}
