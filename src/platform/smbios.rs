//! What the hypervisor wrote into the VM's firmware tables.

use crate::host::{FileView, kernel};
use crate::lifecycle::identity::MachineIdentity;
use crate::lifecycle::naming::Candidate;

pub fn identity(files: &FileView) -> MachineIdentity {
    MachineIdentity::new(kernel::dmi(files, "product_uuid").as_deref(), kernel::permanent_macs(files))
}

/// A serial such as `ds=nocloud;h=worker-1`.
pub fn names(files: &FileView) -> Vec<Candidate> {
    let serial = kernel::dmi(files, "product_serial").unwrap_or_default();
    let name = serial
        .split(';')
        .find_map(|part| part.strip_prefix("h=").or_else(|| part.strip_prefix("local-hostname=")))
        .map(str::trim)
        .filter(|name| !name.is_empty());
    name.map(|name| Candidate { source: "the SMBIOS serial", name: name.to_owned() }).into_iter().collect()
}

/// The id that the platform's cloud controller expects, where the firmware tells it.
pub fn provider_id(files: &FileView) -> Option<String> {
    let (vendor, serial) =
        (kernel::dmi(files, "sys_vendor")?, kernel::dmi(files, "product_serial").unwrap_or_default());
    match vendor.as_str() {
        "Hetzner" => serial.parse::<u64>().ok().map(|id| format!("hcloud://{id}")),
        "QEMU" => kernel::dmi(files, "product_uuid")
            // A placeholder would give every clone the same id.
            .filter(|uuid| identity(files).has_uuid(uuid).is_some())
            .map(|uuid| format!("proxmox://{}", uuid.to_ascii_lowercase())),
        // The serial has the BIOS UUID in vSphere's byte order, which product_uuid may not.
        _ => {
            let digits = serial.strip_prefix("VMware-")?.replace([' ', '-'], "");
            let digits = hex::encode(hex::decode(digits).ok().filter(|bytes| bytes.len() == 16)?);
            let groups: Option<Vec<&str>> =
                [0..8, 8..12, 12..16, 16..20, 20..32].into_iter().map(|it| digits.get(it)).collect();
            Some(format!("vsphere://{}", groups?.join("-")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[test]
    fn provider_ids_come_from_the_firmware() {
        let vmware = "VMware-42 1a 2b 3c 4d 5e 6f 70-81 92 a3 b4 c5 d6 e7 f8";
        for (vendor, serial, expected) in [
            ("Hetzner", "4711", Some("hcloud://4711")),
            ("QEMU", "", Some("proxmox://0a1b2c3d-1111-4222-8333-444455556666")),
            ("VMware, Inc.", "VMware-no digits here, but text of the right length", None),
            ("VMware, Inc.", vmware, Some("vsphere://421a2b3c-4d5e-6f70-8192-a3b4c5d6e7f8")),
            ("Dell", "ABC", None),
        ] {
            let scratch = Scratch::new();
            for (field, value) in [
                ("sys_vendor", vendor),
                ("product_serial", serial),
                ("product_uuid", "0A1B2C3D-1111-4222-8333-444455556666"),
            ] {
                scratch.write(&format!("/sys/class/dmi/id/{field}"), value);
            }
            assert_eq!(provider_id(&scratch.host.files).as_deref(), expected);
        }
        let scratch = Scratch::new();
        scratch.write("/sys/class/dmi/id/sys_vendor", "QEMU");
        scratch.write("/sys/class/dmi/id/product_uuid", "00000000-0000-0000-0000-000000000000");
        assert_eq!(provider_id(&scratch.host.files), None);
    }
}
