//! Faults of the machine, caused one after another; then faults of a Node that has registered.

use crate::tour::Tour;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const SMALL_PARTITION: &str = "printf 'label: gpt\\nsize=40MiB\\n' | sfdisk --quiet /dev/vdb; udevadm settle
mkfs.ext4 -q /dev/vdb1; mkdir -p /var/lib/kubelet; mount /dev/vdb1 /var/lib/kubelet";
const SQUATTER: &str = "printf '[Service]\\nExecStart=busybox httpd -f -p 10250\\n[Install]\\nWantedBy=multi-user.target\\n' >/etc/systemd/system/squatter.service
systemctl enable --now squatter";
/// The guest reaches no mirror, so the program moves into a package of a local one.
const KUBEADM_IN_A_REPOSITORY: &str = "mkdir -p /srv/repository /root/package/DEBIAN /root/package/usr/bin; cd /srv/repository
printf 'Package: kubeadm\\nVersion: 1\\nArchitecture: all\\nMaintainer: lab\\nDescription: kubeadm\\n' | tee Packages >/root/package/DEBIAN/control
printf '#!/bin/sh\\nexec /opt/kubeadm \"$@\"\\n' >/root/package/usr/bin/kubeadm; chmod +x /root/package/usr/bin/kubeadm
dpkg-deb --build /root/package kubeadm.deb
printf 'Filename: ./kubeadm.deb\\nSize: %s\\nSHA256: %.64s\\n' $(stat -c %s kubeadm.deb) \"$(sha256sum kubeadm.deb)\" >>Packages
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/srv/repository ./' >/etc/apt/sources.list; apt-get update
mv /usr/bin/kubeadm /opt";
const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized-";

pub fn run(lab: &Lab) -> Result {
    let config = lab.cluster.token()?.config()
        + "node: {cloud_provider: external, provider_id: auto, ip: 192.0.2.0/24}\n";
    let tour = Tour::start(lab, VmSpec::new("host-1").config(&config).extra_disk(4096))?;
    let vm = &tour.vm;

    tour.remedy(
        "stale-cluster-state",
        "ca.crt",
        "mkdir -p /etc/kubernetes/pki; echo old >/etc/kubernetes/pki/ca.crt",
    )?;
    ensure_eq!(vm.read("/var/lib/joinagent/aside/stale/etc/kubernetes/pki/ca.crt")?, "old\n");
    tour.remedy("port-in-use", "squatter.service", SQUATTER)?;
    tour.remedy("disk-full", "/dev/vdb has", SMALL_PARTITION)?;
    tour.remedy(
        "binary-missing",
        "kubeadm",
        &format!("{}\n{KUBEADM_IN_A_REPOSITORY}", Tour::configuring("cluster: {distribution: kubeadm}")),
    )?;

    tour.change("mv /etc/cni/net.d/10-bridge.conflist /root; systemctl restart containerd")?;
    tour.open_gate()?;
    vm.wait_for_fault("cloud-provider-uninitialized")?;
    ensure_eq!(lab.cluster.node(vm.name())?.0["spec"]["providerID"], format!("proxmox://{}", vm.uuid()));
    lab.cluster.kubectl(&["taint", "node", vm.name(), CLOUD_TAINT])?;
    let fault = vm.wait_for_fault("cni-not-ready")?;
    ensure!(fault.mentions("/etc/cni/net.d is empty"), "the cause is not named: {fault:#?}");
    let doctor = vm.exec("joinagent doctor")?;
    ensure!(doctor.code == 1 && doctor.stdout.contains("cni-not-ready"), "doctor gave {doctor:#?}");
    vm.run("mv /root/10-bridge.conflist /etc/cni/net.d")?;
    lab.wait_until_joined(vm)?;

    let members = vm.run("joinagent bundle --output - | tar -tz")?;
    ensure!(
        members.contains("journal/kubelet.log") && members.contains("status.json"),
        "the bundle has {members}"
    );
    doctor_passes_without_joinagents_files(lab, vm)
}

/// As on a node that was built by hand.
pub fn doctor_passes_without_joinagents_files(lab: &Lab, vm: &Vm) -> Result {
    vm.run("systemctl stop joinagent; rm -r /etc/joinagent /var/lib/joinagent")?;
    let report =
        vm.run("start=$(date +%s%N); joinagent doctor; echo in $((($(date +%s%N) - start) / 1000000)) ms")?;
    ensure!(
        report.contains(&format!("{} (", vm.name())) && report.contains(", joined): 0 faults"),
        "doctor says {report}"
    );
    lab.note(&report);
    Ok(())
}
