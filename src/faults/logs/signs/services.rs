//! The node's services dying, and the limits that they run into.

use super::{Clue, Rule, Sign, cause, hint, root, symptom};
use crate::faults::Code::*;

/// As the kernel names a process.
const PROCESS: &[&str] = &[
    "(kubelet)",
    "(containerd)",
    "(k3s",
    "(rke2",
    "(crio)",
    "(dockerd)",
    "(hyperkube)",
    "(kubeadm)",
    "task=kubelet,",
    "task=containerd,",
    "task=k3s",
    "task=rke2",
    "task=crio,",
];
/// As systemd names a unit.
const UNIT: &[&str] = &[
    "kubelet.service",
    "containerd.service",
    "crio.service",
    "k3s.service",
    "k3s-agent.service",
    "k3s-node.service",
    "rke2-agent.service",
    "rke2-server.service",
];
/// As the journal or the kernel names who wrote a line.
const WRITER: &[&str] = &[
    " kubelet[",
    " kubelet: ",
    " containerd[",
    " containerd: ",
    " crio[",
    " k3s[",
    " k3s: ",
    " k3s-agent[",
    " rke2[",
    " rke2: ",
    " hyperkube[",
];
/// The first line of a Go program's death, or the kernel's word on it.
const CRASH: &[&str] = &[
    " panic: ",
    "fatal error: ",
    "SIGSEGV: ",
    "[signal SIG",
    "SIGBUS: ",
    "SIGABRT: ",
    "SIGFPE: ",
    "SIGTRAP: ",
    "unexpected fault address",
    ": segfault at ",
    "general protection",
];
const NO_MEMORY: &[&str] =
    &["runtime: out of memory", "cannot allocate memory", "fatal error: out of memory"];
const LIMIT_REACHED: &[&str] =
    &["too many open files", "no space left", "limit reached", "limit on", "resources exhausted"];
/// Those of a pod's own programs are that pod's business.
const WATCHER: &[&str] = &[
    "inotify",
    "fsnotify",
    "plugin watcher",
    "create watcher",
    "creating watcher",
    "create filesystem watcher",
    "file watcher",
    "create FS watcher",
    "failed to watch directory",
    "allocate directory watch",
    "add watch",
    "adding watch",
    "start cAdvisor",
    "raw container factory",
    "create cni conf monitor",
    "watch cni conf dir",
    "dynamic plugin prober",
    "failed to watch",
    "watcher for",
    "add a watch",
    "Insufficient watch descriptors",
];

pub const SIGNS: &[Rule<Sign>] = rules! {
    root(InotifyExhausted) => WATCHER and LIMIT_REACHED unless ["dial ", "accept4", "socket:"];
    cause(InotifyExhausted) => ["Insufficient watch descriptors", "increase fs.inotify.max_user_"];
    hint(InotifyExhausted) => ["failed complete: too many open files", "command failed err=too many open files"];

    root(OutOfMemory) => ["Killed process", "Kill process", "oom-kill:", "oom_reaper: reaped"] and PROCESS;
    root(OutOfMemory) => UNIT and ["killed by the OOM killer", "result oom-kill", "Result: oom-kill", "systemd-oomd killed"];
    root(OutOfMemory) => NO_MEMORY and WRITER unless ["OCI runtime", "runc create", "/sys/fs/cgroup", "memory.limit"];
    cause(OutOfMemory) => ["fatal error: runtime: out of memory", "fatal error: runtime: cannot allocate memory", "[ERROR Mem]"];
    cause(OutOfMemory) => ["fork/exec", "fork: ", "failed to fork"] and ["cannot allocate memory"];
    // A pod that passes its own limit is no fault of the node's, but these are of the whole machine.
    symptom(OutOfMemory) => ["Out of memory: Kill", "System OOM encountered", ",global_oom,"] unless ["cgroup out of memory"];
    symptom(OutOfMemory).repeating() => ["NodeHasInsufficientMemory", "KubeletHasInsufficientMemory", "MemoryPressure True",
        "node was low on resource: memory", "attempting to reclaim memory", "attempting to reclaim resourceName=memory"];

    symptom(CpuUnsupported) => ["trap invalid opcode"] and WRITER;
    symptom(ServiceCrashing) => CRASH and WRITER unless ["Observed a panic", "recovered", "level=info", "level=warning", "http: panic"];
    symptom(ServiceCrashing) => UNIT and ["code=dumped", "result core-dump", "Result: core-dump", "status=11/SEGV", "status=6/ABRT",
        "status=7/BUS", "signal=SEGV", "signal=ABRT"];
    symptom(ServiceCrashing) => PROCESS and ["dumped core", "terminated abnormally"];
    symptom(ServiceCrashing) => ["Kubelet exited: signal: ", "containerd exited: signal: ", "kubelet panic: "]
        unless ["signal: terminated", "signal: killed", "signal: interrupt"];
    // An excerpt may begin within the trace, or have no prefix that says whose it is.
    hint(ServiceCrashing) => [" panic(0x", " panic({0x", "runtime.throw(", "runtime.sigpanic(", "runtime.logPanic("] and WRITER;
    hint(ServiceCrashing).after(Clue::Panic) => ["k8s.io/kubernetes/pkg/kubelet", "k8s.io/kubernetes/cmd/kube", "github.com/containerd/",
        "github.com/k3s-io/k3s/", "github.com/rancher/k3s/", "github.com/rancher/rke2/", "github.com/google/cadvisor/", "github.com/cri-o/"];
    hint(CpuUnsupported) => ["Illegal instruction"];
    // One such end may be a stop that took too long.
    hint(ServiceCrashing).after(Clue::Restarts) => UNIT and ["status=9/KILL", "result signal", "result watchdog"];
    hint(Unknown) => UNIT and ["Start request repeated too quickly", "result start-limit-hit"];
    hint(Unknown).lasting() => UNIT and ["Main process exited, code=exited"] unless ["status=0/"];
};
