mod decision;
mod history;
mod requests;

use std::collections::BTreeSet;

use super::SystemUuid;
use super::inventory::Inventory;
use crate::control::proxmox::{Config, Listed};

fn uuid_text(number: u32) -> String {
    format!("{number:08x}-0a0b-4c0d-8000-0123456789ab")
}

fn uuid(number: u32) -> SystemUuid {
    SystemUuid::parse(&uuid_text(number)).unwrap()
}

/// Running VMs, each with the UUID of its id's number.
fn inventory(vms: impl IntoIterator<Item = (u32, &'static str)> + Clone) -> Inventory {
    let listed = |(id, _)| Listed { id, status: "running".to_owned(), ..Listed::default() };
    let mut inventory = Inventory::default();
    inventory.relist(vms.clone().into_iter().map(listed).collect(), &BTreeSet::new(), &BTreeSet::new());
    for (id, name) in vms {
        let smbios1 = format!("uuid={}", uuid_text(id));
        inventory.record(id, Ok(Config { name: Some(name.to_owned()), smbios1, ..Config::default() }));
    }
    inventory
}
