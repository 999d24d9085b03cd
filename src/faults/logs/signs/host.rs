//! The kernel, the disk and the first boot.

use super::phrases::{DENIED, KUBELET_TIMEOUT, NO_SUCH_FILE};
use super::{Clue, Rule, Sign, cause, hint, root, symptom};
use crate::faults::Code::*;

const NEEDED_MODULE: &[&str] = &[
    "module br_netfilter ",
    "module overlay ",
    "module vxlan ",
    "module nf_conntrack ",
    "module ip_tables ",
];

const NODE_PORT: &[&str] = &[
    ":10250",
    ":10248",
    ":10249",
    ":10255",
    ":10256",
    ":10010",
    ":6444",
    ":6443",
    ":9345",
    ":10251",
    ":10257",
    ":10258",
    ":10259",
    "load balancer",
    "flannel",
];

const NODE_PROGRAM: &[&str] =
    &["k3s", "rke2", "kubelet", "kubeadm", "containerd", "runc", "/opt/cni/bin", "/var/lib/rancher", "crio"];

const MISSING_PROGRAM: &[&str] = &[
    "kubeadm: command not found",
    "kubeadm: not found",
    "kubelet: command not found",
    "kubelet: not found",
    "k3s: command not found",
    "k3s: not found",
    "rke2: command not found",
    "rke2: not found",
    "curl: command not found",
    "curl: not found",
    "iptables: command not found",
    "iptables: not found",
    "crictl: command not found",
    "containerd: command not found",
    "tar: command not found",
    "wg: not found",
    "modprobe: command not found",
    "modprobe: not found",
    "conntrack: command not found",
    "Unit file kubelet.service does not exist",
    "Could not find the requested service kubelet",
    "command not found: kubeadm",
    "Command kubeadm not found",
    "Can not find curl or wget",
    "Unit kubelet.service not found",
    "Unit containerd.service not found",
    "Unit k3s-agent.service not found",
    "Unit rke2-agent.service not found",
    "Unit file rke2-agent.service does not exist",
    "Unit kubelet.service could not be found",
    "Can not find systemd or openrc",
    "couldn't get kubelet version",
    "failed to find host-local",
    "libseccomp.so.2: cannot open shared object",
    "undefined symbol: seccomp_",
];

pub const SIGNS: &[Rule<Sign>] = rules! {
    root(SwapEnabled) => ["running with swap on", "with swap on is not supported", "please disable swap",
        "[ERROR Swap]", "failed to run Kubelet: running with",
        "/proc/swaps contained", "set --fail-swap-on flag to false"];
    cause(SwapEnabled).after(Clue::SwapWarning) => KUBELET_TIMEOUT;

    root(CgroupV1Unsupported) => ["not run on a host using cgroup v1", "cgroup v1 support is unsupported",
        "kubelet is configured to n"];
    root(CgroupV1Unsupported) => ["[ERROR SystemVerification]"] and ["cgroups v1", "cgroup v1"];
    cause(CgroupV1Unsupported).after(Clue::CgroupV1Warning) => KUBELET_TIMEOUT;

    root(CgroupControllerMissing) => ["failed to find memory cg", "failed to find cpuset cgroup (v2)",
        "failed to find cpu cgroup", "failed to find pids cgroup", "missing required cgroups",
        "missing cgroups: memory", "missing cgroups: cpu", "Cgroup subsystem not mounted",
        "failed to find subsystem mount for required subsystem", "pids cgroup controller not found",
        "PIDS cgroup support not found", "CGROUPS_MEMORY: missing", "CGROUPS_CPU: missing",
        "CGROUPS_CPUSET: missing", "CGROUPS_PIDS: missing", "unhandled cgroup mode"];
    cause(CgroupControllerMissing) => ["Failed to start ContainerManager", "failed to run Kubelet"]
        and ["missing controllers", "mountpoint for cpu not found", "cgroup mountpoint does not exist",
            "has some missing paths", "root container [kubepods] doesn't exist"];
    symptom(CgroupControllerMissing) => ["/sys/fs/cgroup/"] and ["cpu.weight: no such", "cpu.max: no such",
        "memory.max: no such", "cpu.cfs_period_us: no such", "cpu.cfs_quota_us: no such"]
        and ["cgroup manager.Set failed", "ContainerManager", "error setting cgroup config"];

    root(ContainerGuestRestricted) => ["open /dev/kmsg"] unless ["ignoring", "disabling OOM events"];
    root(ContainerGuestRestricted) => ["failed to evacuate root cgroup"];
    cause(ContainerGuestRestricted) => ["mkdir /sys/fs/cgroup",
        "/sys/module/nf_conntrack/parameters/hashsize"]
        and ["read-only file system", "permission denied", "operation not supported"]
        unless ["ignoring", "level=warning"];
    root(ContainerGuestRestricted) => ["/proc/sys/"] and ["read-only file system", "permission denied"]
        and ["ContainerManager", "proxier", "kube-proxy", "kubelet", "level=fatal", "nf_conntrack_max",
            "/proc/sys/vm/overcommit_memory", "/proc/sys/kernel/panic", "/proc/sys/kernel/keys"]
        unless ["ignoring", "failed to set sysctl", "failed to write value"];
    symptom(ContainerGuestRestricted) => ["oom_score_adj: permission denied"]
        and ["failed to run Kubelet", "level=fatal"];
    hint(ContainerGuestRestricted).early() => ["failed to set sysctl"]
        and ["read-only file system", "permission denied"];

    root(KernelModuleMissing) => ["/proc/sys/net/bridge"] and NO_SUCH_FILE
        unless ["failed to set sysctl", "failed to write value"];
    root(KernelModuleMissing) => ["Failed to check br_netfilter", "failed to create vxlan device"]
        unless ["address already in use", "file exists"];
    root(KernelModuleMissing) => NEEDED_MODULE and ["not found"];
    root(KernelModuleMissing) => ["flannel exited", "registering network", "register flannel network",
        "register network"] and ["operation not su", "protocol not sup"];
    cause(KernelModuleMissing) => ["net.bridge.bridge-nf-call"] and ["unknown key", "unknown oid"];
    cause(KernelModuleMissing).after(Clue::VxlanSetup) => ["operation not supported"]
        and ["level=fatal", "FATA["];
    cause(KernelModuleMissing) => ["do you need to insmod", "missing kernel module?",
        "Failed to initialize nft: Protocol not supported"] unless ["ip6tables", "IPv6"];
    symptom(KernelModuleMissing) => ["Couldn't load match", "Couldn't find match",
        "Couldn't load target MASQ",
        "CHAIN_ADD failed (No such file", "RULE_APPEND failed (No such file", "set type not supported",
        "Could not fetch rule set generation id: Invalid", "can't use the IPVS proxier"]
        unless ["ip6tables", "IPv6"];
    symptom(KernelModuleMissing) => ["flannel exited", "registering network"] and ["no such device"];
    cause(KernelModuleMissing) => ["[ERROR SystemVerification]"]
        and ["unable to load kernel module", "unexpected kernel config"];
    cause(KernelModuleMissing) => ["/proc/sys/net/netfilter/nf_conntrack"] and NO_SUCH_FILE
        unless ["failed to set sysctl", "failed to write value"];
    symptom(KernelModuleMissing) => ["could not open moddep file", "modprobe: ERROR: could not insert"]
        and ["br_netfilter", "overlay", "vxlan", "ip_tables", "nf_conntrack", "nf_tables"];
    symptom(KernelModuleMissing) => ["unknown filesystem type 'overlay'", "overlay not found as a supported",
        "could not create wireguard interface"];
    hint(KernelModuleMissing).early() => ["Failed to load kernel module br_netfilter",
        "Failed to load kernel module overlay", "failed to start br_netfilter module"];

    cause(SysctlUnset) => ["contents are not s", "invalid kernel flag", "invalid kernel parameter",
        "[ERROR FileContent--proc-sys"];

    root(DiskFull) => ["no space left", "disk quota exceeded",
        "You don't have enough free space in"]
        unless ["notify", "watch", "/sys/fs/cgroup", "session key", "keyring"];
    cause(DiskFull).repeating() => ["attempting to reclaim", "must evict pod(s) to reclaim",
        "node was low on resource"] and ["ephemeral-storage", "nodefs", "imagefs", "inodes"];
    cause(DiskFull).repeating() => ["NodeHasDiskPressure", "KubeletHasDiskPressure",
        "node had condition: [DiskPressure]"];
    symptom(DiskFull).repeating() => ["failed to garbage collect required amount of images",
        "FreeDiskSpaceFailed", "taint {node.kubernetes.io/disk-pressure",
        "Taints: node.kubernetes.io/disk-pressure", "DiskPressure True", "kubelet has disk pressure",
        "node(s) had disk pressure"];

    symptom(DiskFull) => ["not enough space to allocate", "database or disk is full",
        "MB more space needed on the",
        "more space on the / filesystem"];

    cause(PortInUse) => ["[ERROR Port-", "Port 10250 is in use", "Port 6443 is in use"];
    symptom(PortInUse) => ["Error starting load balancer"] and ["listen tcp"]
        unless ["bind: cannot", "lookup"];
    cause(PortInUse) => ["address already in use", ": bind: addr"] and NODE_PORT;
    symptom(PortInUse) => ["address already in use"]
        and ["level=fatal", "FATA[", "failed to listen and serve", "command failed err=",
            "failed to create listener", "failed to run Kubelet", "Shutdown request received"];
    hint(PortInUse) => ["bind: address already in use"] and NODE_PROGRAM
        unless ["nodePort", "hostport", "port-forward", "portforward"];

    cause(NmCloudSetupEnabled) => ["nm-cloud-setup.service"] and ["ExecStartPre"]
        and ["status=1/", "status=1>", "exited, status=1"];
    cause(NmCloudSetupEnabled).after(Clue::CloudSetupCheck) => ["control process exited", "+ exit 1"]
        unless ["code=killed"];

    root(ExecDenied) => ["fork/exec", "exec failed", "failed to execute", "failed at step EXEC",
        "to locate executable", "exec /var/lib/rancher", "exec: /var/lib/rancher"]
        and DENIED and NODE_PROGRAM unless ["unable to start container process", "OCI runtime exec"];
    root(ExecDenied) => ["bin/k3s: ", "bin/rke2: ", "bin/kubelet: ", "bin/kubeadm: ", "bin/containerd: ",
        "bin/runc: ", "bin/k3s-agent", "error while loading shared libraries"] and DENIED and NODE_PROGRAM;
    cause(ExecDenied) => ["Failed to apply container_runtime_exec_t", "Failed to find the k3s-selinux policy"]
        unless ["[WARN]"];
    symptom(ExecDenied) => ["avc: denied", "SELinux is preventing", "dec=deny"] and NODE_PROGRAM;
    symptom(ExecDenied) => ["level=fatal msg=permission denied", "level=fatal msg=operation not permitted",
        "[0000] permission denied", "[0000] operation not permitted"];
    // k3s unpacks this program itself, so it is there but may not be run.
    cause(ExecDenied) => ["exec: k3s-server", "exec: k3s-agent"] and ["executable file not found"];

    root(CpuUnsupported) => ["CPU does not support x86-64-v", "can only be run on AMD64 processors with",
        "CPU ISA level is lower than required", "microarchitecture support"];
    hint(CpuUnsupported) => ["exec format error"] and NODE_PROGRAM;
    symptom(CpuUnsupported) => ["SIGILL: illegal instruction", "status=4/ILL", "signal=ILL", "signal: illegal instruction",
        "Illegal instruction (core dumped)"];

    cause(BinaryMissing) => ["[ERROR FileExisting", "not found in system path"];
    cause(BinaryMissing) => MISSING_PROGRAM;
    cause(BinaryMissing) => ["executable file not found in"]
        and ["exec: iptables", "exec: crictl", "exec: runc", "exec: kubelet", "exec: kubeadm", "exec: mount",
            "exec: containerd", "exec: docker", "exec: apparmor_parser", "exec: nsenter", "exec: losetup",
            "exec: conntrack", "exec: ip:", "exec: ipset", "exec: tailscale", "exec: mount.fuse3",
            "exec: ebtables", "exec: ethtool", "exec: socat", "exec: modprobe", "exec: nft", "exec: wg",
            "kubelet --version", "[ERROR "]
        unless ["unable to start container process", "starting container process", "iptables-save"];
    symptom(BinaryMissing) => ["executable file not found in"]
        and ["level=fatal", "FATA[", "exec: ip6tables:"]
        unless ["container process", "level=warning", "level=info"];
    cause(BinaryMissing) => ["runtime io.containerd.runc.v2 binary not installed",
        "iptables is not available on this host"];
    cause(BinaryMissing) => ["failed at step EXEC", "to locate executable"] and NO_SUCH_FILE
        and NODE_PROGRAM unless ["modprobe"];
    cause(BinaryMissing) => ["No such file or directory: b'kubeadm'", "No such file or directory: kubeadm",
        "bin/kubeadm: No such file", "bin/k3s: No such file", "bin/rke2: No such file",
        "crictl is required for container runtime"];
    hint(BinaryMissing) => ["status=203/EXEC"] and NODE_PROGRAM unless ["modprobe"];

    cause(FirstBootIncomplete) => ["Could not get lock /var/lib/", "Could not get lock /var/cache/apt",
        "Unable to acquire the dpkg frontend lock", "Unable to lock the administration directory",
        "dpkg was interrupted", "Failed to lock apt for exclusive operation", "dpkg frontend lock was locked",
        "dpkg frontend is locked by", "database is locked by another process", "can't create transaction lock", "System management is locked",
        "Unable to lock directory /var/"]
        unless ["Waiting for cache lock"];
    symptom(FirstBootIncomplete).lasting() => ["Waiting for cache lock", "currently holding the yum lock"];
    symptom(FirstBootIncomplete) => ["Failed loading yaml blob", "Failed at merging in cloud config part",
        "Unhandled non-multipart (text/x-not-multipart) userdata", "Please reboot your machine to activate"];
    hint(FirstBootIncomplete) => ["cloud-init"] and ["status: error"];
    hint(FirstBootIncomplete).after(Clue::CloudInitStatus) => ["status: error"];
    hint(FirstBootIncomplete) => ["Failed to run module scripts", "Failed to install packages",
        "Failed running /var/lib/cloud/instance",
        "Runparts: 1 failures", "Failed to start Execute cloud user/final scripts",
        "Failed to start cloud-final"];
    hint(FirstBootIncomplete) => ["Running module "] and ["cloudinit.config"] and [") failed"];


};
