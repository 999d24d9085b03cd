//! Why there is no status to show, with what to do about it.

use crate::output::{Exit, NOT_RUNNING};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    /// The one kind that waiting cannot cure.
    #[error("{0}")]
    WrongCall(String),
    /// The hypervisor does not answer, or has no such VM.
    #[error("{0}")]
    Hypervisor(String),
    #[error("the VM is not running")]
    Stopped,
    #[error("the VM has no guest agent channel; add it, then stop and start the VM: {0}")]
    NoChannel(String),
    #[error(
        "the guest agent does not answer, as is normal during a boot; if that lasts, install qemu-guest-agent \
         in the template, and see that no other client holds its socket"
    )]
    Silent,
    #[error(
        "the guest agent is blocked from reading files ({0}); allow guest-file-open, guest-file-read and \
         guest-file-close in /etc/sysconfig/qemu-ga or /etc/qemu/qemu-ga.conf, then: \
         systemctl restart qemu-guest-agent"
    )]
    Blocked(String),
    #[error(
        "the guest's file systems are frozen, as for a backup, and its guest agent reads nothing meanwhile"
    )]
    Frozen,
    #[error(
        "the guest agent may not read {0}; under SELinux, see that /var/log/qemu-ga exists, or: \
         setsebool -P virt_qemu_ga_read_nonsecurity_files on"
    )]
    Denied(&'static str),
    #[error("the guest has no {0}")]
    Missing(&'static str),
    #[error("the guest's {0} is larger than it can rightly be")]
    TooLarge(&'static str),
    #[error("the guest agent failed: {0}")]
    Failed(String),
    #[error("the guest's status cannot be read: {0}")]
    Garbled(String),
    #[error("in the guest, {NOT_RUNNING}")]
    NotRunning,
}

impl Obstacle {
    /// From the guest agent's own words, which libvirt and Proxmox pass on without their class.
    pub fn of_guest_agent(path: &'static str, words: &str) -> Obstacle {
        let says = |text| words.contains(text);
        match () {
            () if says("frozen state") => Obstacle::Frozen,
            () if says("has been disabled") || says("has not been found") && !says("handle") => {
                Obstacle::Blocked(crate::faults::printable(words, 200))
            }
            () if says("No such file or directory") => Obstacle::Missing(path),
            () if says("Permission denied") => Obstacle::Denied(path),
            () => Obstacle::Failed(words.to_owned()),
        }
    }

    pub fn exit(&self) -> Exit {
        if matches!(self, Obstacle::WrongCall(_)) { Exit::WrongCall } else { Exit::NotRunning }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_filtered_command_is_blamed_on_the_guest_agents_settings() {
        let is_blocked = |words| matches!(Obstacle::of_guest_agent("/a", words), Obstacle::Blocked(_));
        assert!(is_blocked("Command guest-file-open has been disabled: the command is not allowed"));
        assert!(is_blocked("The command guest-file-open has not been found"));
        assert!(!is_blocked("Command guest-file-open has been disabled: the agent is in frozen state"));
        assert!(!is_blocked("handle '1003' has not been found"));
    }
}
