//! Every fault code, with its defaults. The codes are a public contract: add, never rename.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RepairPolicy {
    /// The agent only reports.
    None,
    /// Repaired unless `repairs` says `false`.
    Default,
    /// Repaired only when `repairs` says `true`.
    OptIn,
}

pub struct Entry {
    pub stage: Stage,
    pub retryable: bool,
    pub repair: RepairPolicy,
    /// What the repair does; empty where there is none.
    pub repair_summary: &'static str,
    pub title: &'static str,
    /// The prose that leads up to `commands`.
    pub remedy: &'static str,
    pub commands: &'static [&'static str],
}

macro_rules! catalogue {
    ($($variant:ident = $name:literal, $stage:ident, retryable: $retryable:literal, repair: $repair:ident $(($does:literal))?,
        $title:literal, $remedy:literal $(=> $command:literal)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, schemars::JsonSchema)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }

            pub fn entry(self) -> Entry {
                match self {
                    $(Code::$variant => Entry {
                        stage: Stage::$stage,
                        retryable: $retryable,
                        repair: RepairPolicy::$repair,
                        repair_summary: concat!($($does)?),
                        title: $title,
                        remedy: $remedy,
                        commands: &[$($command),*],
                    },)*
                }
            }
        }
    };
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

catalogue! {
    ConfigInvalid = "config-invalid", Config, retryable: false, repair: None,
        "joinagent's own configuration cannot be used",
        "Correct the file, then check it: `joinagent config check`";
    ConfigChanged = "config-changed", Config, retryable: false, repair: None,
        "Settings were edited after the Node was first Ready, and the edit is not in force",
        "Undo the edit, or put it in force" => "joinagent apply";
    ConfigDrift = "config-drift", Config, retryable: false, repair: None,
        "Something else has undone one of joinagent's settings",
        "Change the setting to match, or put it back in force" => "joinagent apply";
    ReportUndelivered = "report-undelivered", Config, retryable: true, repair: None,
        "The status does not reach one of the places that it is sent to",
        "The join does not depend on it. Correct what the evidence names; delivery is tried again by itself, or at once after `joinagent retry`.";
    NoDefaultRoute = "no-default-route", Network, retryable: true,
        repair: Default("Adds a route via network.gateway, and hands it to the network manager."),
        "The machine has no default route",
        "Check the NIC and DHCP (ip route), or set network.gateway.";
    InterfaceMissing = "interface-missing", Network, retryable: true, repair: None,
        "The interface that the node needs is absent or has no address",
        "Attach the NIC to the VM, and compare node.ip with: `ip -brief address`";
    NodeIpWrong = "node-ip-wrong", Network, retryable: false, repair: None,
        "The node address is not usable on this machine",
        "Set node.ip, or the key that the evidence names, to an address or subnet shown by: `ip -brief address`";
    DnsUnresolved = "dns-unresolved", Network, retryable: true,
        repair: Default("Uses network.fallback_dns for a name that the machine's own servers fail, until they resolve it."),
        "A name that the join needs does not resolve",
        "Correct the name or the machine's name servers, or set network.fallback_dns.";
    HostnameDrift = "hostname-drift", Identity, retryable: false,
        repair: Default("Sets the name in the kernel, /etc/hostname and /etc/hosts, and keeps cloud-init from undoing it."),
        "The host name is not the name that this node should have",
        "Give the VM its own name in cloud-init's user-data, or set node.name.";
    HostnameInvalid = "hostname-invalid", Identity, retryable: false,
        repair: Default("Lowers capitals; with an explicit true, also turns other characters into dashes."),
        "The name is not a valid Kubernetes node name",
        "Set node.name to at most 63 lower-case letters, digits, dashes and dots.";
    MachineIdCloned = "machine-id-cloned", Identity, retryable: false,
        repair: Default("At boot, before the network starts, joinagent-early.service makes a new id."),
        "The machine-id was copied from another machine",
        "Seal the template. Here, have it renewed at the next boot; the DHCP address may change" => "systemctl enable joinagent-early && reboot";
    TemplateUnsealed = "template-unsealed", Config, retryable: false, repair: None,
        "The sealed template has been booted, and holds a machine-id again",
        "Make this machine an ordinary one with `joinagent seal --undo`, or before cloning it again" => "joinagent seal";
    StaleClusterState = "stale-cluster-state", Identity, retryable: false,
        repair: OptIn("Moves the files aside. Files proven to be another node's are moved without the opt-in."),
        "The machine holds files from another join",
        "If they are not needed, let joinagent move them aside" => "echo 'repairs: {stale-cluster-state: true}' > /etc/joinagent/config.d/zz-stale-state.yaml";
    IdentityChanged = "identity-changed", Identity, retryable: false,
        repair: OptIn("Takes the Node over, once no other kubelet reports on it."),
        "Another machine joined under this name with this disk",
        "For a clone, give it its own name (node.name). For a restored VM whose original is gone" => "echo 'repairs: {identity-changed: true}' > /etc/joinagent/config.d/zz-restored.yaml";
    JoinRefused = "join-refused", Identity, retryable: true, repair: None,
        "The control endpoint does not give this machine a token",
        "The fleet page and the endpoint's log have the whole reason. Correct what it names, such as the groups file; the machine keeps asking, and then joins by itself.";
    HookFailed = "hook-failed", Host, retryable: false, repair: None,
        "A hook failed or ran out of time",
        "Correct the hook, then" => "joinagent retry";
    FirstBootIncomplete = "first-boot-incomplete", Host, retryable: true, repair: None,
        "The machine's first boot has not finished cleanly",
        "See which step is stuck: `cloud-init status --long`";
    SwapEnabled = "swap-enabled", Host, retryable: false,
        repair: Default("Turns swap off, and disarms fstab entries, units, GPT partitions and zram."),
        "Swap is on, and the kubelet refuses to run with it",
        "Turn it off (swapoff -a) and remove it from /etc/fstab and the user-data.";
    KernelModuleMissing = "kernel-module-missing", Host, retryable: false,
        repair: Default("Loads overlay and br_netfilter, and lists them for later boots."),
        "A kernel module that Kubernetes needs is not loaded",
        "Install the running kernel's modules, then" => "modprobe -a overlay br_netfilter vxlan";
    SysctlUnset = "sysctl-unset", Host, retryable: false,
        repair: Default("Sets the values, and keeps them in /etc/sysctl.d."),
        "A kernel setting that Kubernetes needs is off",
        "Set it, and keep it in /etc/sysctl.d" => "sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1";
    InotifyExhausted = "inotify-exhausted", Host, retryable: false,
        repair: Default("Raises the limit that root's processes have nearly used up, and keeps it in /etc/sysctl.d."),
        "The kernel allows no more inotify instances or watches",
        "Raise the limits, and keep them in /etc/sysctl.d" => "sysctl -w fs.inotify.max_user_instances=8192 fs.inotify.max_user_watches=1048576";
    OutOfMemory = "out-of-memory", Host, retryable: true, repair: None,
        "The machine, or one of the node's services, has run out of memory",
        "Give the VM more memory, or keep some from pods with systemReserved in node.kubelet. See what was killed with: `journalctl -k --grep oom-kill`";
    CgroupControllerMissing = "cgroup-controller-missing", Host, retryable: false, repair: None,
        "A cgroup controller that the kubelet needs is disabled",
        "Add cgroup_enable=memory cgroup_memory=1 to the kernel's arguments, remove any cgroup_disable, and reboot. Check with: `cat /sys/fs/cgroup/cgroup.controllers`";
    CgroupV1Unsupported = "cgroup-v1-unsupported", Host, retryable: false,
        repair: OptIn("Sets failCgroupV1 to false for the kubelet."),
        "The host uses cgroup v1, which this kubelet refuses",
        "Add systemd.unified_cgroup_hierarchy=1 to the kernel's arguments and reboot. Check with: `stat -fc %T /sys/fs/cgroup`";
    PortInUse = "port-in-use", Host, retryable: false, repair: None,
        "Another program listens on a port that the node needs",
        "Find the program and stop its unit: `ss -ltnp`";
    DiskReadOnly = "disk-read-only", Host, retryable: true, repair: None,
        "A file system that the join must write to is read-only",
        "Look for disk errors, and make it writable again: `dmesg | tail; findmnt -O ro`";
    DiskFull = "disk-full", Host, retryable: false,
        repair: OptIn("Grows the last partition and its ext4 or XFS file system."),
        "The disk has no room for the node's data",
        "Enlarge the disk or free some of it: `df -h /var/lib; df -i /var/lib`";
    NmCloudSetupEnabled = "nm-cloud-setup-enabled", Host, retryable: false,
        repair: Default("Disables the service and its timer."),
        "nm-cloud-setup is enabled, and its routing rules break pod networks",
        "Disable it, and reboot to clear its rules" => "systemctl disable --now nm-cloud-setup.service nm-cloud-setup.timer";
    ExecDenied = "exec-denied", Host, retryable: false, repair: None,
        "A mount option or security policy forbids running the node's programs",
        "Look for noexec (findmnt -T /var/lib) and for denials (ausearch -m avc,fanotify -ts recent); install the distribution's SELinux policy.";
    CpuUnsupported = "cpu-unsupported", Host, retryable: false, repair: None,
        "The virtual CPU lacks instructions that common images need",
        "Choose a newer CPU model and restart the VM; on Proxmox: `qm set VMID --cpu x86-64-v2-AES`";
    ContainerGuestRestricted = "container-guest-restricted", Host, retryable: false, repair: None,
        "The guest is a container that may not do what a kubelet must",
        "Use a VM, or give the container /dev/kmsg and a writable /proc/sys. Check with: `systemd-detect-virt --container`";
    ServerUnreachable = "server-unreachable", Server, retryable: true, repair: None,
        "The server does not answer",
        "Check that it is up and that no firewall is in the way: `curl -k https://SERVER:PORT/`";
    ServerNotReady = "server-not-ready", Server, retryable: true, repair: None,
        "The server answers but is not ready",
        "Wait, or read the server's log: `journalctl -u k3s -u rke2-server -u kubelet`";
    ServerEndpointWrong = "server-endpoint-wrong", Server, retryable: false, repair: None,
        "The address is not this kind of cluster's join endpoint",
        "Correct cluster.server (k3s and kubeadm use port 6443, RKE2 9345), then: `joinagent config check`";
    AdvertisedAddressUnreachable = "advertised-address-unreachable", Server, retryable: true, repair: None,
        "The cluster advertises an address that this machine cannot reach",
        "Route to that address, or have the server advertise another (advertise-address, node-external-ip or controlPlaneEndpoint). See: `kubectl get endpoints kubernetes`";
    MtuBlackhole = "mtu-blackhole", Server, retryable: true,
        repair: OptIn("Lowers the MTU to the largest size that passes."),
        "Small packets reach the server but full-size ones are lost",
        "Lower the interface's MTU to what the path carries: `ip link set dev NIC mtu 1400`";
    ProxyInterference = "proxy-interference", Server, retryable: false,
        repair: Default("Gives the runtime network.proxy, and exempts the cluster from any proxy."),
        "An HTTP proxy is in the way of the cluster's traffic",
        "Add the server and the cluster's ranges to NO_PROXY, or set network.proxy. See: `systemctl show-environment`";
    TokenRejected = "token-rejected", Server, retryable: false, repair: None,
        "The server does not accept the token",
        "Make a new one on a server (kubeadm token create, or k3s token create) and put it in cluster.token.";
    TokenMalformed = "token-malformed", Server, retryable: false, repair: None,
        "The token or CA hash is missing or not well formed",
        "Make a new one on a server, with k3s token create, rke2 token create or, under kubeadm" => "kubeadm token create --print-join-command";
    CaMismatch = "ca-mismatch", Server, retryable: false, repair: None,
        "The server's CA is not the one that was pinned",
        "Check that this is the right cluster, and get its join details again on a server, with k3s token create, rke2 token create or, under kubeadm" => "kubeadm token create --print-join-command";
    TokenPrivileged = "token-privileged", Server, retryable: false, repair: None,
        "The node holds the server's own token, which gives full control of the cluster",
        "Put an agent token in cluster.token, or one that a server makes with `rke2 token create` or" => "k3s token create";
    TlsNameMismatch = "tls-name-mismatch", Server, retryable: false, repair: None,
        "The server's certificate is not valid for the name in use",
        "Add the name on the server (tls-san or certSANs), or use a listed one: `openssl s_client -connect SERVER:PORT </dev/null | openssl x509 -noout -ext subjectAltName`";
    ClockSkew = "clock-skew", Server, retryable: true,
        repair: Default("Starts an installed time service."),
        "This machine's clock disagrees with the cluster's certificates",
        "Synchronise the clock here and on the server: `timedatectl set-ntp true`";
    CertificateExpired = "certificate-expired", Server, retryable: false, repair: None,
        "A certificate has expired",
        "Renew it on the server, with `k3s certificate rotate` or, under kubeadm" => "kubeadm certs renew all";
    InstallFailed = "install-failed", Install, retryable: true, repair: None,
        "The distribution could not be downloaded, verified or installed",
        "Check install.version, install.url and install.sha256: `joinagent config show`";
    BinaryMissing = "binary-missing", Install, retryable: false, repair: None,
        "A program that the join needs is not installed",
        "Add its package to the template.";
    VersionSkew = "version-skew", Install, retryable: false, repair: None,
        "The node's version does not suit the server's",
        "Install the server's version in the template, and pin it. See: `kubectl version`";
    RuntimeDown = "runtime-down", Runtime, retryable: true,
        repair: Default("Enables and starts the unit, and restarts it once after edits."),
        "The container runtime does not answer",
        "See why with `journalctl -u containerd`, and start it" => "systemctl enable --now containerd";
    CriDisabled = "cri-disabled", Runtime, retryable: false,
        repair: Default("Removes cri from disabled_plugins."),
        "containerd runs without its Kubernetes interface",
        "Remove cri from disabled_plugins in /etc/containerd/config.toml, then" => "systemctl restart containerd";
    RuntimeConfigInvalid = "runtime-config-invalid", Runtime, retryable: false,
        repair: OptIn("Backs the file up, and starts again from the defaults."),
        "containerd cannot load its configuration",
        "Correct the file until this passes: `containerd config dump`";
    CriSocketAmbiguous = "cri-socket-ambiguous", Runtime, retryable: false, repair: None,
        "Several container runtimes answer and none is chosen",
        "Set cluster.extra_config.nodeRegistration.criSocket, or stop the other one" => "systemctl disable --now crio";
    CgroupDriverMismatch = "cgroup-driver-mismatch", Runtime, retryable: false,
        repair: Default("Sets SystemdCgroup to match the kubelet."),
        "containerd and the kubelet use different cgroup drivers",
        "Set SystemdCgroup = true for runc in /etc/containerd/config.toml, then" => "systemctl restart containerd";
    SnapshotterUnsupported = "snapshotter-unsupported", Runtime, retryable: false,
        repair: OptIn("Chooses the native snapshotter."),
        "The data directory's file system cannot hold overlayfs",
        "Put the data directory on ext4 or XFS. See: `findmnt -T /var/lib`";
    ImagePullFailed = "image-pull-failed", Runtime, retryable: true,
        repair: Default("Puts the configured mirrors, logins and CAs in force."),
        "An image that the node needs cannot be pulled",
        "Set a mirror under registries, or preload the image. Try: `crictl pull IMAGE`";
    DnsLoop = "dns-loop", Runtime, retryable: false,
        repair: Default("Gives pods a resolver file with real servers."),
        "Pods would get a resolver that points back at themselves",
        "Point the kubelet's resolvConf at a file with real servers. See: `cat /run/systemd/resolve/resolv.conf`";
    ResolvConfMissing = "resolv-conf-missing", Runtime, retryable: false,
        repair: Default("Gives pods a resolver file that exists."),
        "The resolver file that the kubelet gives to pods does not exist",
        "Name one that does" => "echo 'node: {kubelet: {resolvConf: /etc/resolv.conf}}' > /etc/joinagent/config.d/zz-resolver.yaml";
    NodeNameTaken = "node-name-taken", Join, retryable: true, repair: None,
        "A live node already has this name",
        "Give this machine another name (node.name) or, if the holder is gone for good" => "kubectl delete node NAME";
    NodePasswordRejected = "node-password-rejected", Join, retryable: false,
        repair: Default("Moves a baked password aside, and restores a lost one."),
        "The server holds another password for this node name",
        "If the name's earlier holder is gone" => "kubectl delete node NAME" => "kubectl -n kube-system delete secret NAME.node-password.k3s NAME.node-password.rke2 --ignore-not-found";
    KubeletConfigInvalid = "kubelet-config-invalid", Join, retryable: false,
        repair: OptIn("Leaves out labels that a kubelet may not set."),
        "The kubelet refuses a flag, label or setting",
        "Remove or correct it in node.kubelet, node.labels or /etc/default/kubelet. See: `journalctl -u kubelet`";
    AgentConfigInvalid = "agent-config-invalid", Join, retryable: false, repair: None,
        "The k3s or RKE2 agent refuses its configuration",
        "Correct the file that is named: `ls /etc/rancher/*/config.yaml* /etc/rancher/*/registries.yaml`";
    KubeletDown = "kubelet-down", Ready, retryable: false, repair: None,
        "The unit that runs the kubelet is stopped, or keeps exiting",
        "joinagent does not start it on a joined node. See why with `journalctl -b -u kubelet`, and start it" => "systemctl start kubelet";
    ServiceCrashing = "service-crashing", Join, retryable: true, repair: None,
        "The kubelet, the runtime or the k3s or RKE2 agent dies of a signal or a panic",
        "Install the latest patch release of that program, and check that its file and the VM's memory are sound. See the trace with: `journalctl -b -u kubelet -u containerd -u k3s-agent -u rke2-agent`";
    Unknown = "unknown", Join, retryable: true, repair: None,
        "Something failed in a way that has no code of its own",
        "Read the evidence and the log: `journalctl -b -u joinagent`";
    CniNotReady = "cni-not-ready", Ready, retryable: true,
        repair: Default("Points containerd at /opt/cni/bin, and restarts it once if it overlooks a valid network."),
        "The pod network has not started on this node",
        "Check that a CNI add-on is installed and that its pod runs here: `kubectl get pods -A -o wide`";
    PodCidrUnassigned = "pod-cidr-unassigned", Ready, retryable: true, repair: None,
        "The cluster gave this node no pod address range",
        "Enable allocation on the controller manager (--allocate-node-cidrs) or widen --cluster-cidr. See: `kubectl get nodes -o custom-columns=NAME:.metadata.name,CIDR:.spec.podCIDR`";
    CloudProviderUninitialized = "cloud-provider-uninitialized", Ready, retryable: true, repair: None,
        "The cloud controller has not initialised this node",
        "Install or repair the cloud controller manager, and read its log. Find it with: `kubectl get pods -A | grep cloud`";
    PodNetworkBlocked = "pod-network-blocked", Ready, retryable: true, repair: None,
        "Pods on this node do not reach pods on other nodes",
        "Open the pod network's port between all nodes (for flannel, UDP 8472) in the hypervisor's, the cloud's and the other nodes' firewalls.";
    FirewallBlocks = "firewall-blocks", Ready, retryable: true,
        repair: OptIn("Adds lasting rules to ufw or firewalld, for the cluster's ranges only."),
        "This machine's firewall drops the traffic of pods",
        "Allow the pod network's port from the other nodes, and the forwarding of the pods' range. The rules for this machine come from `joinagent doctor`.";
    KubeletPortBlocked = "kubelet-port-blocked", Ready, retryable: true,
        repair: OptIn("Opens the port in ufw or firewalld, to the cluster's addresses only."),
        "A firewall keeps the cluster from the kubelet's port, so logs, exec and metrics fail",
        "Allow TCP 10250 from the control plane and the other nodes. The rules for this machine come from `joinagent doctor`.";
    VxlanChecksumOffload = "vxlan-checksum-offload", Ready, retryable: true,
        repair: Default("Turns checksum offload off on the VXLAN device, and keeps that only if the test then passes."),
        "Ping passes the pod network's tunnel, and TCP and UDP do not",
        "Turn checksum offload off on the VXLAN device, and keep it off with a .link file: `ethtool -K flannel.1 tx-checksum-ip-generic off`";
    PodMtuMismatch = "pod-mtu-mismatch", Ready, retryable: true, repair: None,
        "Small packets pass between pods, and full-size ones are lost",
        "Give all nodes' NICs an MTU that the network between them carries, then restart the pod network and its pods.";
    OverlayInterfaceWrong = "overlay-interface-wrong", Ready, retryable: true, repair: None,
        "The pod network's tunnel is bound to an address that other nodes do not reach",
        "Name the right NIC: with node.ip under k3s, or with --iface for flannel.";
    CsrUnapproved = "csr-unapproved", Ready, retryable: true, repair: None,
        "The kubelet's request for a certificate has not been approved",
        "Find the request with `kubectl get csr`, and approve it: `kubectl certificate approve NAME`";
    NodeDeleted = "node-deleted", Ready, retryable: false, repair: None,
        "This machine's Node was deleted from the cluster",
        "Destroy the VM or, to join it anew" => "joinagent join --again";
}
