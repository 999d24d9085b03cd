//! What ties a disk to one address, one NIC or one storage client.

use super::hazards::{Hazard, Kind, SEAL, yaml};
use crate::host::Files;

const LEASE_DIRS: [&str; 4] =
    ["/var/lib/dhcp", "/var/lib/dhclient", "/var/lib/dhcpcd", "/var/lib/NetworkManager"];
const INITIATOR: &str = "/etc/iscsi/initiatorname.iscsi";
/// Formats of keys and values: the directory, a part of each file's name, the key of an address, and that of a MAC.
const KEY_FILES: [(&str, &str, &str, &str); 3] = [
    ("/etc/systemd/network", ".network", "Address", "MACAddress"),
    ("/etc/NetworkManager/system-connections", "", "address1", "mac-address"),
    ("/etc/sysconfig/network-scripts", "ifcfg-", "IPADDR", "HWADDR"),
];

/// A DHCP client that gets no answer falls back on these.
pub fn leases(files: &Files) -> Vec<String> {
    let is_lease = |path: &String| {
        [".lease", ".leases", ".lease6"].iter().any(|it| path.ends_with(it)) && files.peek(path).is_some()
    };
    LEASE_DIRS.iter().flat_map(|dir| files.list(dir)).filter(is_lease).collect()
}

fn sets(text: &str, key: &str) -> bool {
    let is_own = |value: &str| !value.is_empty() && !value.starts_with("127.");
    text.lines()
        .filter_map(|line| line.split_once('='))
        .any(|(name, value)| name.trim() == key && is_own(value.trim_matches([' ', '"', '\r'])))
}

/// Each file of network settings, whether it has a static address, and whether it names a MAC.
fn settings(files: &Files) -> Vec<(String, bool, bool)> {
    let mut found = Vec::new();
    for path in files.list("/etc/netplan").into_iter().filter(|it| it.ends_with(".yaml")) {
        let tree = yaml(files, &path);
        let kinds = tree["network"].as_object().into_iter().flat_map(|it| it.values());
        let links = Vec::from_iter(kinds.filter_map(|it| it.as_object()).flat_map(|it| it.values()));
        found.push((
            path,
            links.iter().any(|it| !it["addresses"][0].is_null()),
            links.iter().any(|it| !it["match"]["macaddress"].is_null()),
        ));
    }
    for path in
        ["/etc/network/interfaces".to_owned()].into_iter().chain(files.list("/etc/network/interfaces.d"))
    {
        let text = files.peek(&path).unwrap_or_default();
        let is_static = |line: &str| matches!(Vec::from_iter(line.split_whitespace())[..], ["iface", name, _, "static"] if !name.starts_with("lo"));
        found.push((path, text.lines().any(is_static), false));
    }
    for (dir, mark, address, mac) in KEY_FILES {
        for path in files
            .list(dir)
            .into_iter()
            .filter(|it| it.ends_with(mark) || it.starts_with(&format!("{dir}/{mark}")))
        {
            let text = files.peek(&path).unwrap_or_default();
            found.push((path, sets(&text, address), sets(&text, mac)));
        }
    }
    found
}

pub fn hazards(files: &Files) -> Vec<Hazard> {
    let has_cloud_init =
        files.exists("/etc/cloud/cloud.cfg") && !files.exists("/etc/cloud/cloud-init.disabled");
    // cloud-init writes its own files anew for each clone.
    let is_renewed = |path: &str| {
        has_cloud_init
            && (path.contains("cloud-init")
                || files.peek(path).is_some_and(|it| it.contains("by cloud-init")))
    };
    let mut found = Vec::new();
    for (path, is_static, is_pinned) in settings(files).into_iter().filter(|(path, ..)| !is_renewed(path)) {
        found.extend(is_static.then(|| {
            Hazard::new(
                Kind::StaticAddress,
                format!("{path} gives every clone the same address"),
                "Use DHCP there, or remove the file and have cloud-init give each clone its address.",
            )
        }));
        found.extend(is_pinned.then(|| {
            Hazard::new(
                Kind::MacPinned,
                format!("{path} names the template's MAC address, which no clone has"),
                "Match the interface by its name there.",
            )
        }));
    }
    let leases = leases(files).join(", ");
    found.extend((!leases.is_empty()).then(|| {
        Hazard::new(Kind::DhcpLease, format!("clones would ask for the template's address: {leases}"), SEAL)
    }));
    found.extend(sets(&files.peek(INITIATOR).unwrap_or_default(), "InitiatorName").then(|| {
        let on_debian = format!("echo GenerateName=yes > {INITIATOR}");
        Hazard::new(
            Kind::IscsiName,
            format!("{INITIATOR} makes all clones one client of any iSCSI storage"),
            format!(
                "Have each clone make its own. On Debian and Ubuntu: {on_debian}; elsewhere: rm {INITIATOR}"
            ),
        )
    }));
    found
}
