//! The node's name, and what an earlier join left behind.

use super::phrases::KUBELET_TIMEOUT;
use super::{Clue, Rule, Sign, cause, root, symptom};
use crate::faults::Code::*;

const BAD_NAME: &[&str] = &["RFC 1123", "DNS-1123", "must be no more than", "Invalid value"];

pub const SIGNS: &[Rule<Sign>] = rules! {
    cause(HostnameDrift) => ["cannot modify node", "is not allowed to modify node",
        "with the same name as the requesting node", "header node name does not match auth node name",
        "can only access its own Node", "can only read its own Node"];
    cause(HostnameDrift) => [", only its own Node object"] unless ["cannot read all nodes"];
    cause(HostnameDrift) => ["is forbidden: node "] and [" cannot read "] unless ["cannot read all nodes"];
    cause(HostnameDrift) => ["can only create pods with spec.nodeName set to itself"];
    symptom(HostnameDrift) => ["unable to register node"] and ["is forbidden: node "];

    root(HostnameInvalid) => ["nodeRegistration.name", "nodeName: Invalid value", "invalid node name",
        "invalid hostname"] and BAD_NAME;
    root(HostnameInvalid) => ["unable to register node", " Node ", "=Node ", " nodes ", "Lease.coordination",
        "CSINode"] and ["metadata.name: Invalid value"] unless [" Pod ", "Secret ", "Event "];
    root(HostnameInvalid) => ["node-password."] and ["metadata.name: Invalid value"];
    root(HostnameInvalid) => ["unable to register node", " Node "] and ["metadata.labels: Invalid value"]
        and ["must be no more than 63"];
    root(HostnameInvalid) => ["[ERROR Hostname]"] and ["RFC 1123", "DNS-1123"];
    root(HostnameInvalid) => [" name: Invalid value"] and ["RFC 1123 subdomain", "DNS-1123 subdomain"];
    cause(HostnameInvalid) => ["empty hostname is invalid"];
    cause(HostnameInvalid).after(Clue::NameWarning) => KUBELET_TIMEOUT;
    symptom(HostnameInvalid) => ["unable to register node", "failed to ensure lease", "Server rejected event"]
        and ["RFC 1123 subdomain", "DNS-1123 subdomain"];
    symptom(HostnameInvalid) => ["unable to register node"]
        and ["is invalid: metadata.n", "is invalid: [metadata.n"];

    cause(NodeNameTaken) => ["and status Ready already exists", "You must delete the existing Node",
        "duplicate node name found", "kubelet-start: a Node with name"];
    cause(NodeNameTaken) => ["a Node with name"] and ["and status"];

    cause(NodePasswordRejected) => ["Node password rej", "node password validation failed",
        "--with-node-id flag",
        "may not match server no", "may not match server pa", "duplicate hostname or contents"];
    cause(NodePasswordRejected) => ["unable to verify password for node", "unable to verify hash for node",
        "unable to verify local node password"] and ["does not match", "hash does", "403"];
    symptom(NodePasswordRejected) => ["NodePasswordValidationFailed", "password secret validation failed"];
    cause(NodePasswordRejected) => ["kubelet.crt", "/node.crt", "/node.cert"] and ["403 Forbidden"];

    cause(MachineIdCloned) => ["peer names collision"];

    root(StaleClusterState) => ["[ERROR FileAvailable", "[ERROR DirAvailable",
        "/etc/kubernetes/kubelet.conf already exists", "/etc/kubernetes/pki/ca.crt already exists",
        "bootstrap-kubelet.conf already exists", "/etc/kubernetes/manifests is not empty",
        "/var/lib/kubelet is not empty", "/etc/kubernetes is not empty", "/etc/kubernetes/pki is not empty",
        "/var/lib/etcd is not empty"];
    root(StaleClusterState) => ["/etc/kubernetes/manifests/"] and [".yaml already exists"];
    symptom(StaleClusterState).after(Clue::LeftoverWarning) => KUBELET_TIMEOUT;
    cause(StaleClusterState) => ["could not restore state from checkpoint",
        "certificate and private key do not match", "cni0 already has an IP", "set bridge addr: cni0",
        "could not add IP address to cni0: file exists"];
    cause(StaleClusterState) => ["already has an IP address different from",
        "bootstrap data already found and encrypted with different token",
        "newer than datastore and could cause",
        "exists already but has got the wrong", "error uploading crisocket: Unauthorized"];
    cause(StaleClusterState) => ["failed to ensure address of interface"] and ["has incompatible addresses"];
    cause(StaleClusterState) => ["a kubeconfig file"] and ["exists already"];
    symptom(StaleClusterState) => ["tls: private key does not match public key"]
        and ["kubelet", "/var/lib/rancher"];
    symptom(StaleClusterState) => ["serving-kubelet.crt: 400"];

    symptom(NodeDeleted).early() => ["error updating node status"] and ["error getting node"]
        and [" not found"];
    symptom(NodeDeleted).repeating() => ["Node authorization rejected", "unable to verify node identity"];
};
