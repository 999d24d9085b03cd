//! What a clone is, before it is powered on.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::setup::cache::sha256;

pub const CONFIG_FILE: &str = "/etc/joinagent/config.yaml";

pub const POD_NETWORK_FILE: &str = "/etc/cni/net.d/10-bridge.conflist";
pub const POD_NETWORK: &str = include_str!("../../template/cloud/files/etc/cni/net.d/10-bridge.conflist");

#[derive(Clone)]
pub(super) enum Entry {
    File { contents: Vec<u8>, mode: u32 },
    Copy { source: PathBuf },
    SwapFile,
    Symlink { target: String },
    Folder,
    Absent,
}

/// An ISO 9660 volume.
#[derive(Clone)]
pub(super) struct Drive {
    pub label: String,
    pub files: Vec<(String, Vec<u8>)>,
}

#[derive(Clone)]
pub struct VmSpec {
    pub(crate) name: String,
    pub(super) uuid: String,
    pub(super) mac: String,
    pub(super) memory_mib: u32,
    pub(super) entries: Vec<(String, Entry)>,
    pub(super) drive: Option<Drive>,
    pub(super) runs_cloud_init: bool,
    pub(super) has_agent: bool,
    /// The disk to copy, in place of the template's.
    pub(super) parent_disk: Option<PathBuf>,
    pub(super) extra_disks_mib: Vec<u64>,
    pub(super) swap_partition: bool,
    pub(super) disk_cache: &'static str,
    pub(super) nic_at_boot: bool,
    pub(super) kernel_arguments: Vec<String>,
    pub(super) qemu_arguments: Vec<String>,
}

impl VmSpec {
    /// A plain clone with cloud-init disabled, whose UUID and MAC address follow from its name.
    /// Nothing in the guest knows that name: its host name is `k8s-template`.
    pub fn new(name: &str) -> Self {
        let hex = sha256(name.as_bytes());
        Self {
            name: name.into(),
            uuid: [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-"),
            mac: format!("52:54:00:{}:{}:{}", &hex[32..34], &hex[34..36], &hex[36..38]),
            memory_mib: 2048,
            entries: Vec::new(),
            drive: None,
            runs_cloud_init: false,
            has_agent: true,
            parent_disk: None,
            extra_disks_mib: Vec::new(),
            swap_partition: false,
            disk_cache: "unsafe",
            nic_at_boot: true,
            kernel_arguments: Vec::new(),
            qemu_arguments: Vec::new(),
        }
    }

    pub fn uuid(self, uuid: &str) -> Self {
        Self { uuid: uuid.into(), ..self }
    }

    pub fn mac(self, mac: &str) -> Self {
        Self { mac: mac.into(), ..self }
    }

    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// Puts this in `/etc/joinagent/config.yaml`, and the VM's name as `node.name` in a drop-in.
    pub fn config(self, yaml: &str) -> Self {
        let name = format!("node:\n  name: {}\n", self.name);
        self.private_file(CONFIG_FILE, yaml).file("/etc/joinagent/config.d/10-name.yaml", name)
    }

    /// `nocloud_drive`, with cloud-init enabled to read it.
    pub fn cloud_init(self, user_data: Value) -> Self {
        Self { runs_cloud_init: true, ..self.nocloud_drive(user_data) }
    }

    /// Adds a NoCloud drive shaped like Proxmox's: the name is in the user-data and not in the meta-data.
    /// The keys of `user_data`, such as `write_files` and `runcmd`, are added to it.
    pub fn nocloud_drive(self, user_data: Value) -> Self {
        let mut merged = json!({"hostname": self.name, "manage_etc_hosts": true});
        for (key, value) in user_data.as_object().into_iter().flatten() {
            merged[key] = value.clone();
        }
        let (user, meta) = (format!("#cloud-config\n{merged:#}\n"), format!("instance-id: {}\n", self.uuid));
        self.drive("cidata", &[("user-data", user.as_bytes()), ("meta-data", meta.as_bytes())])
    }

    /// Adds this to the NoCloud drive.
    pub fn vendor_data(mut self, text: &str) -> Self {
        self.drive.iter_mut().for_each(|drive| drive.files.push(("vendor-data".into(), text.into())));
        self
    }

    /// Adds an ISO 9660 volume with these files, in place of any earlier one.
    pub fn drive(self, label: &str, files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|&(path, contents)| (path.to_owned(), contents.to_vec())).collect();
        Self { drive: Some(Drive { label: label.into(), files }), ..self }
    }

    /// What kubeadm's manual has people do to a template, so that a bare `kubeadm join` works.
    pub fn prepared_for_kubeadm(self) -> Self {
        let containerd = "version = 2\n\
            [plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n\
            options = {SystemdCgroup = true}\n";
        self.file("/etc/modules-load.d/k8s.conf", "overlay\nbr_netfilter\n")
            .file(
                "/etc/sysctl.d/k8s.conf",
                "net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n",
            )
            .file("/etc/containerd/config.toml", containerd)
    }

    /// The bridge that `cloud` has from the start, for a profile that has no pod network.
    pub fn pod_network(self) -> Self {
        self.file(POD_NETWORK_FILE, POD_NETWORK)
    }

    /// Leaves joinagent and its units out, as on a stock image.
    pub fn without_agent(self) -> Self {
        Self { has_agent: false, ..self }
    }

    /// Starts from a copy of that VM's disk, with whatever agent it holds. The VM must be shut down or frozen.
    pub fn clone_of(self, parent: &super::Vm) -> Self {
        Self { parent_disk: parent.wiring.disks.first().cloned(), has_agent: false, ..self }
    }

    pub fn file(self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.entry(path, Entry::File { contents: contents.into(), mode: 0o644 })
    }

    pub fn private_file(self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.entry(path, Entry::File { contents: contents.into(), mode: 0o600 })
    }

    /// An executable `sh -e` script with this body.
    pub fn script(self, path: &str, body: &str) -> Self {
        self.entry(path, Entry::File { contents: format!("#!/bin/sh -e\n{body}\n").into(), mode: 0o755 })
    }

    /// Copies a program from the host.
    pub fn program(self, path: &str, source: impl Into<PathBuf>) -> Self {
        self.entry(path, Entry::Copy { source: source.into() })
    }

    /// A formatted swap file, which nothing turns on yet.
    pub fn swap_file(self, path: &str) -> Self {
        self.entry(path, Entry::SwapFile)
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(path, Entry::Symlink { target: target.into() })
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(path, Entry::Folder)
    }

    /// Removes a file or link of the template.
    pub fn without(self, path: &str) -> Self {
        self.entry(path, Entry::Absent)
    }

    /// Adds a unit to `/etc/systemd/system`, enabled as its `[Install]` section says.
    pub fn unit(self, name: &str, text: &str) -> Self {
        self.unit_in("/etc/systemd/system", name, text)
    }

    pub(super) fn unit_in(self, folder: &str, name: &str, text: &str) -> Self {
        let path = format!("{folder}/{name}");
        install_folders(text).fold(self.file(&path, text), |spec, wants| {
            spec.symlink(&format!("/etc/systemd/system/{wants}/{name}"), &path)
        })
    }

    /// A formatted partition of the swap type on the root disk, for systemd to discover.
    pub fn swap_partition(self) -> Self {
        Self { swap_partition: true, ..self }
    }

    /// Disks whose flushes take their real time. By default they are ignored, for speed.
    pub fn honest_disk(self) -> Self {
        Self { disk_cache: "writeback", ..self }
    }

    /// An empty disk. The first is `/dev/vdb`.
    pub fn extra_disk(mut self, mib: u64) -> Self {
        self.extra_disks_mib.push(mib);
        self
    }

    /// Boots with no NIC, until `Vm::plug_nic`.
    pub fn late_nic(self) -> Self {
        Self { nic_at_boot: false, ..self }
    }

    /// Gives the VM's name in the SMBIOS serial, which is much quicker than cloud-init.
    pub fn named_by_smbios(self) -> Self {
        let serial = format!("type=1,serial=ds=nocloud;h={}", self.name);
        self.qemu_arguments(&["-smbios", &serial])
    }

    pub fn kernel_argument(mut self, argument: &str) -> Self {
        self.kernel_arguments.push(argument.to_owned());
        self
    }

    /// For what the builder lacks, such as `-smbios` and `-rtc`.
    pub fn qemu_arguments(mut self, arguments: &[&str]) -> Self {
        self.qemu_arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    fn entry(mut self, path: &str, entry: Entry) -> Self {
        self.entries.push((path.into(), entry));
        self
    }
}

/// The folders in which `systemctl enable` would link this unit.
fn install_folders(unit: &str) -> impl Iterator<Item = String> {
    unit.lines().filter_map(|line| line.trim().split_once('=')).flat_map(|(key, targets)| {
        let suffix = match key {
            "WantedBy" => Some("wants"),
            "RequiredBy" => Some("requires"),
            _ => None,
        };
        targets.split_whitespace().filter_map(move |target| Some(format!("{target}.{}", suffix?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_linked_for_each_install_target() {
        let unit = "[Unit]\nWants=a.target\n[Install]\nWantedBy=b.target c.service\nRequiredBy=d.service\n";
        let folders: Vec<_> = install_folders(unit).collect();
        assert_eq!(folders, ["b.target.wants", "c.service.wants", "d.service.requires"]);
    }
}
