//! What keeps a registered node from taking pods.

use super::{Rule, Sign, cause, hint, symptom};
use crate::faults::Code::*;

pub const SIGNS: &[Rule<Sign>] = rules! {
    cause(PodCidrUnassigned) => ["pod cidr not as", "pod cidr n>",
        "CIDRNotAvailable", "no remaining CIDRs left",
        "CIDR allocation failed", "CIDRAssignmentFailed", "does not have a podCIDR"];
    cause(PodCidrUnassigned) => ["specified in the flannel net config doesn't contain"];
    cause(PodCidrUnassigned).early() => ["required IPv4 PodCIDR not available",
        "required IPv6 PodCIDR not available",
        "does not have netConfig. This is most likely due to lack of PodCIDR",
        "no podCidr for node"];
    symptom(PodCidrUnassigned).lasting() => ["CIDR not assigned yet"];

    cause(CloudProviderUninitialized) => ["failed to get instance metadata for node",
        "failed to get provider ID for node", "failed to get node modifiers from cloud provider",
        "failed to find kubelet node IP from cloud provider",
        "failed to get node address from cloud provider",
        "provided node ip for node", "failed to get instance ID from cloud provider"]
        unless ["address annotations not yet set"];
    cause(CloudProviderUninitialized) => ["node_controller.go", "failed to initialize node", "error syncing"]
        and ["instance not found", "server not found", "VM not found", "No VM found",
            "failed to find object", "InstanceNotFound", "could not find instance",
            "no matching server found"];
    hint(CloudProviderUninitialized).lasting() => ["host IP unknown; known addresses: []"];
    symptom(CloudProviderUninitialized).early() => ["node.cloudprovider.kubernetes.io/uninitialized"]
        and ["untolerated taint", "didn't tolerate", "Taints:", "=true:NoSchedule"]
        unless ["kubectl taint", "op=Exists", "--register-with-taints"];

    cause(FirewallBlocks) => ["[UFW BLOCK]", "_REJECT: ", "_DROP: "]
        and ["DPT=8472 ", "DPT=4789 ", "IN=cni0 OUT=flannel", "IN=flannel.1 OUT=cni0"];
    cause(KubeletPortBlocked) => ["[UFW BLOCK]", "_REJECT: ", "_DROP: "] and ["DPT=10250 "] and [" SYN "];
    symptom(KubeletPortBlocked) => [":10250: "] and ["no route to host", "i/o timeout", "connection timed out", "administratively prohibited"]
        and ["dial tcp"] unless ["lookup ", "127.0.0.1:10250"];
    hint(PodNetworkBlocked) => ["->10.96.0.10:53: i/o timeout", "->10.43.0.10:53: i/o timeout"];
    cause(VxlanChecksumOffload) => ["bad udp cksum"] and [".8472: ", ".4789: ", ".otv: "] and [" In "];
    cause(VxlanChecksumOffload) => ["UDP: bad checksum", "UDPv6: bad checksum"] and [":8472 ", ":4789 "];
    cause(PodMtuMismatch) => ["need to frag (mtu"] and [" flannel.1 ", " cni0 ", " vxlan.calico "];
    hint(OverlayInterfaceWrong) => ["Defaulting external address to interface address (10.0.2.15)"];
    cause(CsrUnapproved) => ["certificate signing request is denied"];
    symptom(CsrUnapproved) => ["certificate request was not signed", "failed while waiting for cert to be signed",
        "certificate signing request was not approved"] unless ["Unauthorized", "dial tcp", "forbidden"];
    symptom(CsrUnapproved) => [" csr-", " node-csr-"] and ["system:node:", "system:bootstrap:", "kubelet-bootstrap"] and [" Pending ", " Denied "];
    symptom(CsrUnapproved).early() => ["no serving certificate av"];
    hint(CsrUnapproved).early() => ["TLS handshake error from"] and ["no certificate available"];
    hint(CsrUnapproved).early() => [":10250/", "error dialing backend"] and ["remote error: tls: internal error"];
    symptom(CsrUnapproved) => ["kubernetes.io/kubelet-serving", "kubernetes.io/kube-apiserver-client-kubelet"]
        and [" Pending ", " Denied "];

    symptom(CniNotReady).repeating() => ["failed to find plugin"] and [" in path"];
    // In `kubectl describe`, a condition is the present state and a count is of a lasting event.
    hint(CniNotReady) => ["NetworkPluginNotReady", "failed to setup network for sandbox"]
        and [" Ready False ", "m) kubelet", "h) kubelet"];
    symptom(CniNotReady).early() => ["subnet.env: no such file", "/var/lib/calico/nodename: no such file",
        "unable to connect to Cilium daemon", "unable to connect to Cilium agent",
        "incompatible CNI versions"];
    hint(CniNotReady).early() => ["NetworkPluginNotReady", "cni plugin not initialized",
        "cni config uninitialized",
        "No CNI configuration file in", "Container runtime network not ready", "network plugin is not ready",
        "NetworkReady=false", "calico/node is not ready", "failed (add): ", "runtime network not ready"];
    // The kubelet says this two minutes after its start.
    hint(CniNotReady) => ["Node not becoming ready in time after startup"];
    hint(CniNotReady) => ["Failed to create SubnetManager", "Error registering network", "flannel exited:"]
        unless ["context canceled"];
    hint(CniNotReady).lasting() => ["Unable to update cni config"];
    hint(CniNotReady).early() => ["failed to setup network for sandbox",
        "networkPlugin cni failed to set up pod",
        "failed to create pod network sandbox"];
};
