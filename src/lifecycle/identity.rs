//! Which machine this is, and whose the files on its disk are.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::{Uuid, uuid};

/// The SMBIOS UUID, else the permanent MAC addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineIdentity {
    uuid: Option<String>,
    macs: Vec<String>,
}

/// Firmware that was never given a UUID ships one of these.
const PLACEHOLDERS: [Uuid; 3] = [
    uuid!("03000200-0400-0500-0006-000700080009"),
    uuid!("12345678-1234-5678-9012-123456789012"),
    uuid!("12345678-1234-5678-90ab-cddeefaabbcc"),
];

/// An SMBIOS UUID, the same in both byte orders: SMBIOS 2.6 changed the order, and tools disagree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SystemUuid(#[serde(with = "uuid::serde::simple")] Uuid);

impl SystemUuid {
    /// `None` also for the values that identify no machine.
    pub fn parse(text: &str) -> Option<SystemUuid> {
        let given = Uuid::try_parse(text.trim()).ok()?;
        let (bytes, swapped) = (given.into_bytes(), Uuid::from_bytes_le(given.into_bytes()));
        let is_placeholder = PLACEHOLDERS.contains(&given) || PLACEHOLDERS.contains(&swapped);
        (!is_placeholder && bytes != [bytes[0]; 16]).then_some(SystemUuid(given.min(swapped)))
    }
}

/// The same for both byte orders, so it may differ from what the machine shows.
impl fmt::Display for SystemUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl MachineIdentity {
    pub fn new(uuid: Option<&str>, mut macs: Vec<String>) -> Self {
        macs.sort();
        let uuid = uuid
            .filter(|uuid| SystemUuid::parse(uuid).is_some())
            .map(|uuid| uuid.trim().to_ascii_lowercase());
        MachineIdentity { uuid, macs }
    }

    /// `None` when either side has no UUID worth comparing.
    pub fn has_uuid(&self, other: &str) -> Option<bool> {
        Some(SystemUuid::parse(self.uuid.as_deref()?)? == SystemUuid::parse(other)?)
    }

    pub fn matches(&self, other: &MachineIdentity) -> bool {
        let by_uuid = other.uuid.as_deref().and_then(|uuid| self.has_uuid(uuid));
        by_uuid.unwrap_or_else(|| self.may_share_a_nic(other))
    }

    /// With nothing to compare, there is no proof of another machine.
    pub fn may_share_a_nic(&self, other: &MachineIdentity) -> bool {
        self.macs.is_empty() || other.macs.is_empty() || self.macs.iter().any(|mac| other.macs.contains(mac))
    }
}

impl fmt::Display for MachineIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.uuid.as_ref().or(self.macs.first()).map_or("unknown", String::as_str))
    }
}

/// What the saved state says, when it does not say that this machine began to join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved<'a> {
    Nothing,
    /// Another machine's, with the name under which it began to join, if it did.
    Anothers {
        joined_as: Option<&'a str>,
    },
}

/// Whose Node the credentials on the disk open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    ThisMachine {
        is_live: bool,
    },
    Another {
        is_live: bool,
    },
    /// The Node is gone, or the cluster refuses the credentials.
    Nobody,
    /// The cluster did not answer.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found<'a> {
    Nothing,
    /// Files of a join, without credentials that could be used.
    Leftovers,
    Credentials {
        name: &'a str,
        owner: Owner,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Join,
    /// The machine is a node already; change nothing.
    Adopt,
    MoveAsideAndJoin,
    /// A restored VM or a careless clone. Keeping the credentials is safe if no holder is live.
    IdentityChanged {
        is_safe_to_keep: bool,
    },
    Stale {
        is_unknown: bool,
    },
}

pub fn decide(saved: Saved<'_>, found: Found<'_>, wanted_name: Option<&str>) -> Decision {
    let parents_name = match saved {
        Saved::Anothers { joined_as } => joined_as,
        Saved::Nothing => None,
    };
    match found {
        Found::Nothing => Decision::Join,
        Found::Leftovers if parents_name.is_some() => Decision::MoveAsideAndJoin,
        Found::Leftovers => Decision::Stale { is_unknown: false },
        Found::Credentials { name, owner } => {
            let has_another_name = wanted_name.is_some_and(|wanted| wanted != name);
            match (parents_name == Some(name), owner) {
                (true, _) | (false, Owner::Another { .. }) if has_another_name => Decision::MoveAsideAndJoin,
                // A clone's kubelet overwrites the Node's UUID, so that proves nothing here.
                (true, owner) => Decision::IdentityChanged {
                    is_safe_to_keep: matches!(
                        owner,
                        Owner::ThisMachine { is_live: false }
                            | Owner::Another { is_live: false }
                            | Owner::Nobody
                    ),
                },
                (false, Owner::ThisMachine { .. }) => Decision::Adopt,
                (false, owner) => Decision::Stale { is_unknown: owner == Owner::Unknown },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

    fn machine(uuid: &str, macs: &[&str]) -> MachineIdentity {
        MachineIdentity::new(Some(uuid), macs.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn the_uuid_decides_in_either_byte_order() {
        assert!(machine(UUID, &["a"]).matches(&machine("33221100-5544-7766-8899-AABBCCDDEEFF\n", &["b"])));
        assert!(!machine(UUID, &["a"]).matches(&machine("10112233-4455-6677-8899-aabbccddeeff", &["a"])));
    }

    #[test]
    fn without_a_real_uuid_any_shared_mac_matches() {
        for blank in
            ["00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009", "Not Settable"]
        {
            assert!(machine(blank, &["a", "b"]).matches(&machine(blank, &["b", "c"])));
            assert!(!machine(blank, &["a"]).matches(&machine(blank, &["c"])));
        }
    }

    #[test]
    fn every_row_of_the_identity_table() {
        use Decision::*;
        let parent = Saved::Anothers { joined_as: Some("old") };
        let live = Owner::Another { is_live: true };
        let ours = Owner::ThisMachine { is_live: true };
        let held_by = |owner| Found::Credentials { name: "old", owner };
        for (saved, found, wanted, expected) in [
            (Saved::Nothing, Found::Nothing, "new", Join),
            (parent, Found::Nothing, "new", Join),
            (Saved::Nothing, held_by(ours), "new", Adopt),
            (Saved::Nothing, held_by(live), "new", MoveAsideAndJoin),
            (parent, held_by(Owner::Unknown), "new", MoveAsideAndJoin),
            (parent, held_by(ours), "new", MoveAsideAndJoin),
            (parent, held_by(ours), "old", IdentityChanged { is_safe_to_keep: false }),
            (parent, held_by(live), "old", IdentityChanged { is_safe_to_keep: false }),
            (parent, held_by(Owner::Unknown), "old", IdentityChanged { is_safe_to_keep: false }),
            (
                parent,
                held_by(Owner::Another { is_live: false }),
                "old",
                IdentityChanged { is_safe_to_keep: true },
            ),
            (Saved::Nothing, held_by(live), "old", Stale { is_unknown: false }),
            (Saved::Nothing, held_by(Owner::Nobody), "new", Stale { is_unknown: false }),
            (Saved::Nothing, held_by(Owner::Unknown), "new", Stale { is_unknown: true }),
            (Saved::Nothing, Found::Leftovers, "new", Stale { is_unknown: false }),
        ] {
            assert_eq!(decide(saved, found, Some(wanted)), expected, "{saved:?} {found:?} {wanted}");
        }
    }
}
