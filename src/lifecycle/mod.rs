//! What this machine is to the cluster, and the decisions of a join. No I/O, and no clock.

pub mod identity;
pub mod naming;
pub mod node_metadata;
pub mod readiness;
mod rules;
pub mod scheduler;

pub use rules::{Caller, Rule, Scope};
pub use scheduler::Outcome;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    /// The very machine that was sealed.
    Template,
    ControlPlane,
    Unconfigured,
    /// The disk began to join in another machine.
    Held,
    Joining {
        /// Whatever join files exist from here on are this machine's.
        has_started: bool,
    },
    /// The Node exists, and has never been Ready.
    Registered {
        is_edited: bool,
    },
    /// The Node has been Ready, so it may run anybody's pods.
    Member(Member),
    /// `joinagent leave` has begun.
    Leaving,
    /// Idle until `joinagent join`.
    Left,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Member {
    /// It was joined by other means.
    pub is_adopted: bool,
    /// The last hook has run.
    pub is_finished: bool,
    pub is_booting: bool,
    pub is_edited: bool,
    /// Its gateway or its fallback resolvers are yet to be put in force.
    pub has_new_network: bool,
    /// `joinagent apply` is bringing it to its edited settings.
    pub is_applying: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// The settings name a cluster.
    Configured,
    /// The settings differ from those that the machine was last brought to.
    Edited,
    NetworkEdited,
    /// A person has asked for the edits to be put in force.
    Applied,
    Started,
    Registered,
    Adopted,
    Ready,
    Finished,
    /// Any earlier join is given up.
    Reset,
}

impl Lifecycle {
    pub fn on(self, event: Event) -> Lifecycle {
        use Lifecycle::{ControlPlane, Held, Joining, Registered, Template, Unconfigured};
        match (self, event) {
            (Template | ControlPlane, _) => self,
            (_, Event::Reset) | (Unconfigured, Event::Configured) => Joining { has_started: false },
            (Joining { .. }, Event::Started) => Joining { has_started: true },
            (Joining { .. } | Registered { .. }, Event::Registered) => Registered { is_edited: false },
            (Unconfigured | Held | Joining { .. }, Event::Adopted) => {
                Lifecycle::Member(Member { is_adopted: true, is_finished: true, ..Member::default() })
            }
            (Registered { .. }, Event::Edited) => Registered { is_edited: true },
            (Registered { .. }, Event::Ready) => Lifecycle::Member(Member::default()),
            (Lifecycle::Member(it), Event::Edited) => Lifecycle::Member(Member { is_edited: true, ..it }),
            (Lifecycle::Member(it), Event::NetworkEdited) => {
                Lifecycle::Member(Member { has_new_network: true, ..it })
            }
            (Lifecycle::Member(it), Event::Applied) if !it.is_adopted => {
                Lifecycle::Member(Member { is_applying: true, ..it })
            }
            (Lifecycle::Member(it), Event::Finished) => Lifecycle::Member(Member { is_finished: true, ..it }),
            _ => self,
        }
    }

    pub fn has_started(self) -> bool {
        self == Lifecycle::Joining { has_started: true } || self.has_registered()
    }

    pub fn has_registered(self) -> bool {
        matches!(self, Lifecycle::Registered { .. } | Lifecycle::Member(_))
    }

    pub fn is_member(self) -> bool {
        matches!(self, Lifecycle::Member(_))
    }

    pub fn is_adopted(self) -> bool {
        matches!(self, Lifecycle::Member(it) if it.is_adopted)
    }

    pub fn is_applying(self) -> bool {
        matches!(self, Lifecycle::Member(it) if it.is_applying)
    }

    /// A member that nobody has asked to change.
    pub fn is_guarded(self) -> bool {
        self.is_member() && !self.is_applying()
    }

    pub fn is_booting(self) -> bool {
        matches!(self, Lifecycle::Member(it) if it.is_booting)
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Lifecycle::Member(it) if it.is_finished)
    }
}
