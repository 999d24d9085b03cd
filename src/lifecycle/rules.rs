//! The table: for each state, which stages run, which checks may change what, and which settings are live.

use super::Lifecycle;
use crate::config::{Guard, LiveSettings};

/// What a check looks after, which decides when it runs and repairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// What must not change under running pods.
    Setup,
    /// The distribution's own files, which `doctor` never writes.
    Join,
    /// Files that follow a setting. On a member, only `apply` writes them.
    Settings,
    /// What a node cannot work without. On a member, only `apply` restarts it.
    Vital,
    /// Compares the settings with what the kubelet and the Node have.
    Drift,
    /// Set-up that is safe under running pods.
    Host,
    /// The guard goes on with it.
    Guarded,
    /// Guarded, and its settings stay live.
    Live,
    Credentials,
    /// It is slow and only ever warns, so neither a join nor a boot waits for it.
    Advisory,
    /// For a new Node that stalls.
    Recovery,
    /// What can be tested only on a Ready Node. Its repairs are safe under running pods, and follow their switches.
    Verify,
    /// For `doctor`. The daemon's stages act on the same facts.
    Diagnosis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Daemon,
    Doctor { repair: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule {
    pub runs: bool,
    /// If not, its faults are warnings.
    pub blocks: bool,
    pub repairs: bool,
    /// What was changed for other settings is taken back.
    pub takes_back: bool,
}

impl Scope {
    /// Whether it is drift when something else undoes such a check's changes on a member.
    pub fn follows_settings(self) -> bool {
        matches!(self, Scope::Join | Scope::Settings | Scope::Credentials)
    }
}

impl Lifecycle {
    /// Whether the stages from `server` to `join` do their work.
    pub fn sets_up(self) -> bool {
        matches!(
            self,
            Lifecycle::Held | Lifecycle::Joining { .. } | Lifecycle::Registered { is_edited: true }
        )
    }

    /// `None` while all are.
    pub fn live_settings(self) -> Option<LiveSettings> {
        match self {
            Lifecycle::Registered { .. } => Some(LiveSettings::AllButIdentity),
            Lifecycle::Member(it) if it.is_applying => Some(LiveSettings::Applicable),
            Lifecycle::Member(it) => Some(LiveSettings::AfterReady { with_hooks: !it.is_finished }),
            _ => None,
        }
    }

    pub fn rule(self, scope: Scope, caller: Caller, guard: Guard) -> Rule {
        use Scope::*;
        let all_if = |is_on| Rule { runs: is_on, blocks: is_on, repairs: is_on, takes_back: is_on };
        let guarding = |runs, repairs, takes_back| Rule { runs, blocks: false, repairs, takes_back };
        match (caller, self, scope) {
            (_, _, Live) if self.is_applying() => guarding(true, true, true),
            (_, _, Join | Settings | Vital | Drift | Credentials | Host) if self.is_applying() => {
                all_if(true)
            }
            _ if self.is_applying() => all_if(false),
            (_, _, Drift) => guarding(self.has_registered(), false, false),
            (_, Lifecycle::Member(it), Settings) if !it.is_adopted => all_if(false),
            (Caller::Doctor { .. }, _, Join | Recovery) => all_if(false),
            (Caller::Doctor { repair }, ..) => {
                let repairs = match self {
                    Lifecycle::Template | Lifecycle::ControlPlane | Lifecycle::Held | Lifecycle::Leaving => {
                        false
                    }
                    _ => {
                        repair && (!self.has_registered() || matches!(scope, Host | Guarded | Live | Verify))
                    }
                };
                // With no cluster in sight, these are not the settings that the changes were made for.
                let follows =
                    matches!(self, Lifecycle::Joining { .. }) || (self.has_registered() && scope == Live);
                Rule { runs: true, blocks: true, repairs, takes_back: repairs && follows }
            }
            (_, _, Diagnosis) => all_if(false),
            (_, Lifecycle::Registered { .. }, Recovery) => guarding(true, true, false),
            (_, _, Recovery) => all_if(false),
            (_, _, Verify) => guarding(
                self.has_registered(),
                !self.is_adopted() || guard == Guard::Repair,
                self.has_registered(),
            ),
            _ if self.sets_up() => all_if(true),
            (_, Lifecycle::Registered { .. }, Guarded | Live) => guarding(true, true, scope == Live),
            (_, Lifecycle::Member(_), Vital) => Rule { runs: true, blocks: true, ..all_if(false) },
            (_, Lifecycle::Member(_), Host | Advisory) => {
                guarding(guard != Guard::Off, guard == Guard::Repair, false)
            }
            (_, Lifecycle::Member(it), Guarded | Live | Credentials) => {
                let is_on = guard != Guard::Off;
                let is_booting = it.is_booting && !it.is_adopted && is_on;
                let is_edited = it.is_edited && !it.is_adopted;
                let repairs = guard == Guard::Repair || is_booting;
                match scope {
                    Guarded => guarding(is_on, repairs, false),
                    Live if it.has_new_network && !it.is_adopted => guarding(true, true, true),
                    Live => guarding(is_on, repairs, is_on),
                    _ => Rule { blocks: false, ..all_if(is_edited || is_booting) },
                }
            }
            _ => all_if(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::Event::{self, *};

    const EVENTS: [Event; 10] =
        [Configured, Edited, Started, Registered, Adopted, Ready, Finished, NetworkEdited, Applied, Reset];
    const CALLERS: [Caller; 2] = [Caller::Daemon, Caller::Doctor { repair: true }];

    #[test]
    fn nothing_but_a_reset_lets_a_member_be_set_up_again() {
        let member = EVENTS[..4].iter().fold(Lifecycle::Unconfigured, |it, event| it.on(*event)).on(Ready);
        for (event, caller) in EVENTS.into_iter().flat_map(|event| CALLERS.map(|caller| (event, caller))) {
            let rule = member.on(event).rule(Scope::Setup, caller, Guard::Repair);
            assert_eq!((rule.repairs, rule.takes_back), (event == Reset, event == Reset), "{event:?}");
        }
    }

    #[test]
    fn no_event_opens_a_template_or_a_control_plane_to_change() {
        for (event, caller) in EVENTS.into_iter().flat_map(|event| CALLERS.map(|caller| (event, caller))) {
            for state in [Lifecycle::Template, Lifecycle::ControlPlane] {
                assert!(!state.on(event).rule(Scope::Live, caller, Guard::Repair).repairs);
            }
        }
    }

    #[test]
    fn only_apply_restarts_or_reconfigures_what_a_member_runs_on() {
        let member = Lifecycle::Member(Default::default());
        for (event, caller) in EVENTS[..9].iter().flat_map(|event| CALLERS.map(|caller| (*event, caller))) {
            for scope in [Scope::Vital, Scope::Settings, Scope::Join, Scope::Drift] {
                let rule = member.on(event).rule(scope, caller, Guard::Repair);
                assert_eq!(rule.repairs, event == Applied, "{event:?} {scope:?}");
            }
        }
    }
}
