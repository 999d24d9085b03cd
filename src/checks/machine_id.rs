//! The machine-id is this machine's own. Clones that share one may share a DHCP lease.
//!
//! The early unit makes the repair: once the network is up, a new id would cost the node its address.

use crate::checks::prelude::*;
use crate::state::machine_id::{copied_from, is_recorded};

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;
    if !is_recorded(files) {
        return Err(Trouble::Skipped("the daemon has not recorded this machine-id"));
    }
    let summary = "the machine-id was copied from another machine, so the two may get one DHCP address";
    let warning = |owner| {
        Finding::warning(
            Fault::new(Code::MachineIdCloned, summary).evidence(format!("it was first seen on {owner}")),
        )
    };
    Ok(copied_from(files).map(warning).into_iter().collect())
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;
    use crate::state::machine_id::{record, replace};

    #[tokio::test]
    async fn an_id_first_seen_on_another_machine_is_a_warning_until_it_is_replaced() {
        let scratch = Scratch::new();
        let (files, facts) = (&scratch.host.files, scratch.facts(K3s, ""));
        scratch.write("/etc/machine-id", "the-templates\n");
        for (uuid, warnings) in [("00", vec![]), ("ff", vec![Code::MachineIdCloned])] {
            scratch.write(
                "/sys/class/dmi/id/product_uuid",
                &format!("{uuid}112233-4455-6677-8899-aabbccddeeff"),
            );
            record(files).unwrap();
            assert_eq!(seen("machine-id", &facts).await, (vec![], warnings));
        }
        replace(files, "its-own").unwrap();
        assert_eq!(seen("machine-id", &facts).await, (vec![], vec![]));
    }
}
