//! The changes of a release that kept no ledger, as far as its files and backups show them.

use super::undo::{Backup, FileUndo, Undo};
use super::{Change, Entry, FileChange, Ledger, Listing, Reader, digest};
use crate::faults::Code;
use crate::host::{FileView, PRIVATE, STATE_DIR};
use crate::state::saved;

/// Files that are joinagent's alone: the check, its code, and the path, in which `*` is any one name.
const OWN: [(&str, Code, &str); 12] = [
    ("route", Code::NoDefaultRoute, "/etc/systemd/network/*/50-joinagent-route.conf"),
    ("route", Code::NoDefaultRoute, "/etc/NetworkManager/dispatcher.d/50-joinagent-route"),
    ("route", Code::NoDefaultRoute, "/etc/network/if-up.d/50-joinagent-route"),
    ("resolvers", Code::DnsUnresolved, "/etc/systemd/resolved.conf.d/50-joinagent.conf"),
    ("resolvers", Code::DnsUnresolved, "/etc/NetworkManager/conf.d/50-joinagent-dns.conf"),
    ("host name", Code::HostnameDrift, "/etc/cloud/cloud.cfg.d/99-joinagent-hostname.cfg"),
    ("modules", Code::KernelModuleMissing, "/etc/modules-load.d/joinagent.conf"),
    ("sysctls", Code::SysctlUnset, "/etc/sysctl.d/99-zz-joinagent.conf"),
    (
        "node configuration",
        Code::KubeletConfigInvalid,
        "/var/lib/rancher/*/agent/etc/kubelet.conf.d/50-joinagent.conf",
    ),
    ("path MTU", Code::MtuBlackhole, "/etc/systemd/network/*/50-joinagent-mtu.conf"),
    ("proxy", Code::ProxyInterference, "/etc/systemd/system/*/90-joinagent-proxy.conf"),
    ("proxy", Code::ProxyInterference, "/etc/systemd/system/*/90-joinagent-proxy.env"),
];
/// Files that it edited. Others may have done so too, so these are only listed.
const SHARED: [(Code, &str); 7] = [
    (Code::DnsUnresolved, "/etc/resolv.conf"),
    (Code::HostnameDrift, "/etc/hosts"),
    (Code::HostnameDrift, "/etc/hostname"),
    (Code::SwapEnabled, "/etc/fstab"),
    (Code::CgroupDriverMismatch, "/etc/containerd/config.toml"),
    (Code::ImagePullFailed, "/etc/containerd/certs.d/*/hosts.toml"),
    (Code::ImagePullFailed, "/etc/rancher/*/registries.yaml"),
];

fn found(files: &FileView, pattern: &str) -> Vec<FileChange> {
    let paths = match pattern.split_once("/*") {
        Some((dir, rest)) => files.list(dir).into_iter().map(|it| it + rest).collect(),
        None => vec![pattern.to_owned()],
    };
    paths
        .into_iter()
        .filter_map(|path| Some(FileChange::new(&path, files.read_bytes(&path).ok()??, PRIVATE)))
        .collect()
}

fn readers(path: &str) -> Vec<Reader> {
    match path.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["systemd", "network", ..] => vec![Reader::Networkd],
        ["systemd", "resolved.conf.d", ..] => vec![Reader::Resolved],
        ["systemd", "system", dir, _] => {
            vec![Reader::Systemd, Reader::Unit(dir.trim_end_matches(".d").to_owned())]
        }
        ["NetworkManager", "conf.d", ..] => vec![Reader::NetworkManager],
        _ => Vec::new(),
    }
}

pub(super) fn recognise(files: &FileView) -> Ledger {
    let mut entries = Vec::new();
    if !files.exists(saved::PATH) && !files.exists(&format!("{STATE_DIR}/backups")) {
        return Ledger { is_complete: true, entries };
    }
    let mut enter = |owner: &str, code: Code, inputs: &str, change: Change, diff, undo| {
        let (owner, inputs) = (owner.to_owned(), Some(inputs.to_owned()));
        entries.push(Entry { owner, inputs, listing: Listing::of(code.name(), &change, diff), undo });
    };
    for (owner, code, pattern) in OWN {
        for file in found(files, pattern) {
            let text = String::from_utf8_lossy(&file.content);
            let gateway =
                text.split(['=', ' ', '\n']).find_map(|word| word.parse().ok()).filter(|_| owner == "route");
            // With inputs that match no settings, its check makes it anew when it next may. A route stays up.
            let inputs = gateway.map(|it| digest(serde_json::json!(it).to_string())).unwrap_or_default();
            if let Some(gateway) = gateway {
                let route = Change::Route { gateway, link: Default::default() };
                enter(owner, code, &inputs, route, None, Some(Undo::Route { gateway }));
            }
            let undo = FileUndo {
                written: vec![digest(&file.content)],
                read_by: readers(&file.path),
                ..FileUndo::default()
            };
            enter(owner, code, &inputs, file.clone().into(), file.diff(None), Some(Undo::File(undo)));
        }
    }
    for (code, pattern) in SHARED {
        for file in found(files, pattern) {
            let slot = format!("{STATE_DIR}/backups{}.1", file.path);
            let old = files.read_bytes(&slot).ok().flatten();
            let text = String::from_utf8_lossy(&file.content);
            if old.as_ref().map_or(!text.contains("# Written by joinagent."), |old| *old == file.content) {
                continue;
            }
            // A fallback that was put first hides the site's names, so it has to go.
            let is_fallback =
                |(old, new): &(String, String)| old.is_empty() && new.starts_with("nameserver ");
            let undo = old
                .as_ref()
                .filter(|old| super::file::hunks(old, &file.content).iter().all(is_fallback))
                .map(|old| {
                    let backup = Backup::of(files, &file.path, slot, old);
                    Undo::File(FileUndo::new(files, &file, Some(old), Some(backup)))
                });
            let owner = if undo.is_some() { "resolvers" } else { "an earlier release" };
            enter(owner, code, "", file.clone().into(), file.diff(old.as_deref()), undo);
        }
    }
    Ledger { is_complete: false, entries }
}
