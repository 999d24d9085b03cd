use super::{Power, SystemUuid, Vm, Vms};

pub fn uuid_text(number: u64) -> String {
    format!("{number:08x}-0a0b-4c0d-8000-0123456789ab")
}

pub fn uuid(number: u64) -> SystemUuid {
    SystemUuid::parse(&uuid_text(number)).unwrap()
}

/// Running VMs, each with the UUID of its id's number.
pub fn inventory(vms: impl IntoIterator<Item = (u64, &'static str)>) -> Vms {
    let vm = |(id, name): (u64, &str)| Vm {
        id,
        title: format!("VM {id}"),
        name: Some(name.to_owned()),
        uuid: Some(uuid(id)),
        power: Power::Running,
        ..Vm::default()
    };
    Vms::new("there is no VM with this UUID", vms.into_iter().map(vm))
}
