//! Lines that name no fault but change how others are read, and how faults relate.

use super::Rule;
use crate::faults::Code::{self, *};

/// Lines that look like a sign and are none.
pub const HARMLESS: &[Rule<()>] = rules! {
    () => ["[WARNING ", "[preflight] WARNING"] unless ["[ERROR ", "error execution phase"];
    () => ["skip loading plugin", "skip plugin"] unless ["snapshotter.v1.overlayfs"];
    () => ["snapshotter.v1.aufs", "snapshotter.v1.btrfs", "snapshotter.v1.devmapper", "snapshotter.v1.zfs",
        "could not use snapshotter"] unless ["overlay"];
    () => ["failed to load cni during init", "failed to reload cni configuration"];
    () => ["cni config load failed"] unless ["NetworkReady", "sandbox"];
    // One connection ending, which the next one replaces.
    () => ["Proxy error: write failed", "websocket: close 1006", "Error proxying data from",
        "error in remotedialer server", "use of closed network connection"];
    () => ["metrics.k8s.io", "Failed to scrape node", "Could not configure a source for OOM"]
        unless [":10250: connect: no route", ":10250: i/o timeout", "tls: internal error"];
    () => ["TLS handshake error from"] unless ["no serving certificate", "no certificate available"];
    () => ["has been deprecated,", "sudo: unable to resolve host"];
    () => ["you can ignore this message", "kubelet is unhealthy due to a misconfiguration"];
    () => ["config is loaded. Continuing without it"];
    () => ["is in maintenance mode", "could not fetch a Kubernetes version from the internet"];
    // kube-proxy tidies up after a mode that is not in use.
    () => ["Error cleaning up nftables rules"];
    // kubectl without a kubeconfig.
    () => ["localhost:8080", "127.0.0.1:8080/"] unless ["proxy"];
    // cAdvisor looks for every runtime, whichever is in use.
    () => ["container factory failed", "unable to connect to Rkt", "unable to connect to CRI-O api service",
        "CRI-O not connected"];
    () => ["using default endpoints", "connect using default endpoint", "trying next host"];
    // These quote whole command lines and configurations.
    () => ["Running kube-apiserver --", "Running kube-controller-manager --", "Running kubelet --",
        "Start cri plugin with config", "Creating Container Manager object", "] FLAG: --"];
    () => ["Waiting for cloud-controller-manager privileges", "permissive=1", "etcd-endpoints://"];
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    /// The log covers the node's first moments.
    Started,
    ServerAddress,
    BalancedAddress,
    AdvertisedList,
    NodeName,
    /// Several of kubeadm's messages on one line.
    RunTogether,
    /// The server's name ends in `.local`. This one comes from the address, not from a row.
    MulticastName,
    PreflightError,
    ProxyWarning,
    /// A proxy is configured, though perhaps not for the server.
    ProxySet,
    SwapWarning,
    CgroupV1Warning,
    DeadSocketWarning,
    NoCriWarning,
    CgroupfsWarning,
    LeftoverWarning,
    NameWarning,
    VersionWarning,
    CloudInitStatus,
    CloudSetupCheck,
    VxlanSetup,
    RegistriesFile,
    /// systemd has started a unit of the node again and again.
    Restarts,
    /// Some Go program has died, and its trace follows.
    Panic,
}

impl Clue {
    /// For how many lines the clue bears on what follows.
    pub fn reach(self) -> u64 {
        match self {
            Clue::CloudSetupCheck | Clue::PreflightError | Clue::RegistriesFile => 1,
            Clue::RunTogether => 0,
            Clue::CloudInitStatus => 2,
            Clue::VxlanSetup | Clue::AdvertisedList | Clue::Panic => 20,
            Clue::Restarts => 5000,
            Clue::ProxyWarning | Clue::SwapWarning | Clue::CgroupV1Warning => 500,
            Clue::DeadSocketWarning | Clue::NoCriWarning | Clue::CgroupfsWarning | Clue::ProxySet => 500,
            Clue::LeftoverWarning | Clue::NameWarning | Clue::VersionWarning => 500,
            Clue::Started | Clue::ServerAddress | Clue::NodeName | Clue::MulticastName => u64::MAX,
            Clue::BalancedAddress => u64::MAX,
        }
    }
}

pub const CLUES: &[Rule<Clue>] = rules! {
    Clue::Started => ["Started kubelet", "Starting kubelet", "Starting k3s", "Starting rke2",
        "Running kubelet --", "Successfully registered node", "this node has joined the cluster",
        "status check may not have completed yet", "pleg has yet to be successful", "invalid capacity 0",
        "Starting Lightweight Kubernetes", "Starting Rancher Kubernetes Engine", "Logging containerd to",
        "Running containerd -c", "Started Kubernetes Kubelet", "Client rotation is on",
        "Starting CPU manager",
        "Adding debug handlers to kubelet", "Starting to sync pod status", "Container runtime initialized",
        "Stats initialization may not have completed", "Node was previously registered"];
    Clue::ServerAddress => ["Running load balancer", "connection to cluster at ", "requesting info from",
        "Trying to connect to API Server", "will use API Server", "kubeadm join "]
        unless ["api-server-agent-load-balancer"];
    Clue::AdvertisedList => ["Getting list of apiserver endpoints", "apiserver addresses from supervisor",
        "Tunnel endpoint watch event", "default server address ->", "Syncing apiserver addresses"];
    Clue::BalancedAddress => ["Adding server to load balancer", "default server: "]
        unless ["api-server-agent-load-balancer"];
    Clue::RunTogether => ["[WARNING "] and ["[ERROR ", "error execution phase"];
    Clue::NodeName => ["register node", "registered node", "--hostname-override="];
    Clue::PreflightError => ["[ERROR "];
    Clue::ProxyWarning => ["[WARNING HTTPProxy]"];
    Clue::ProxySet => ["[WARNING HTTPProxy", " uses proxy ", "https_proxy=http", "http_proxy=http"];
    Clue::CgroupfsWarning => ["[WARNING IsDockerSystemdCheck]"] and ["cgroupfs"];
    Clue::LeftoverWarning => ["[WARNING FileAvailable--etc-kubernetes-kubelet.conf]"];
    Clue::NameWarning => ["[WARNING Hostname]"] and ["RFC 1123", "DNS-1123"];
    Clue::VersionWarning => ["[WARNING KubeletVersion]"] and ["version skew", "lower than kubeadm"];
    Clue::CloudInitStatus => ["cloud-init status"];
    Clue::SwapWarning => ["[WARNING Swap]"];
    Clue::CgroupV1Warning => ["[WARNING SystemVerification]"] and ["FailCgroupV1"];
    Clue::DeadSocketWarning => ["Couldn't create the interface used for talking to the container runtime",
        "[WARNING CRI]"] unless ["unknown service", "crictl is required"];
    Clue::NoCriWarning => ["WARNING"] and ["unknown service runtime.v1"];
    Clue::CloudSetupCheck => ["+ /usr/bin/systemctl is-enabled", "+ systemctl is-enabled"]
        and ["nm-cloud-setup"];
    Clue::VxlanSetup => ["VXLAN config:", "flannel with backend vxlan"];
    Clue::RegistriesFile => ["registry config file at"];
    Clue::Panic => [" panic: ", "SIGSEGV: ", "fatal error: "] unless ["Observed a panic"];
    Clue::Restarts => ["Scheduled restart job", "scheduling restart"] and ["kubelet", "containerd", "k3s", "rke2", "crio"];
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Success {
    /// These faults, and no others, have passed.
    Past(&'static [Code]),
    /// An agent has its configuration and certificates.
    Admitted,
    Registered,
    /// kubeadm has finished, which it cannot do without the advertised address.
    Joined,
    Ready,
}

pub const SUCCESSES: &[Rule<Success>] = rules! {
    Success::Ready => ["as it just became ready", "event=NodeReady", "status is now: NodeReady",
        "Recording NodeReady event", "kubelet is posting ready status"];
    Success::Joined => ["this node has joined the cluster", "control-plane has initialized successfully"];
    Success::Registered => ["Successfully registered node", "Node was previously registered",
        "agent is up and running", "been set successfully on node", "labels have already set on node",
        "Tunnel authorizer set Kubelet Port 10250"];
    Success::Admitted => ["Running containerd -c", "Running kubelet --", "Logging containerd to",
        "containerd is now running", "Getting list of apiserver endpoints",
        "Remotedialer connected to proxy"];
    // kubeadm's other progress lines go to stdout, which provisioners print after the error on stderr.
    Success::Past(&[ServerUnreachable, ServerNotReady, DnsUnresolved, TokenRejected]) =>
        ["[discovery] Using provided TLSBootstrapToken"];
    Success::Past(&[ServerUnreachable, ServerNotReady, TokenRejected]) =>
        ["Successfully established connection with API Server", "signature and contents are valid"];
    Success::Past(&[ServerUnreachable]) => ["->ACTIVE from successful", "->PREFERRED from successful",
        "->HEALTHY from successful"];
    Success::Past(&[AdvertisedAddressUnreachable, ServerUnreachable]) => ["Remotedialer connected to proxy"];
    Success::Past(&[ServerNotReady]) => ["Running kube-proxy --", "Kube API server is now running"];
    Success::Past(&[ServerNotReady, ServerUnreachable]) => ["k3s is up and running",
        "rke2 is up and running"];
    Success::Past(&[RuntimeDown]) => ["containerd is now running", "containerd successfully booted"];
    Success::Past(&[RuntimeDown, CriDisabled, RuntimeConfigInvalid]) => ["Container runtime initialized"];
    Success::Past(&[CniNotReady, PodCidrUnassigned]) =>
        ["Wrote subnet file to", "Wrote flannel subnet file", "Running flannel backend"];
    Success::Past(&[PodCidrUnassigned]) => ["Updating Pod CIDR", "Flannel found PodCIDR assigned",
        "Set node PodCIDR", "Updating runtime config through cri with podcidr"];
    Success::Past(&[CloudProviderUninitialized]) => ["Successfully initialized node"];
    Success::Past(&[ImagePullFailed]) => ["Successfully pulled image", "returns image reference",
        "Extracting file bin/"];
    Success::Past(&[InstallFailed, FirstBootIncomplete, DnsUnresolved, NoDefaultRoute]) =>
        ["[INFO] Installing k3s to", "[INFO] unpacking tarball", "Setting up kubeadm (", "Installed: kubeadm", "Installed: rke2"];
    Success::Past(&[CsrUnapproved]) => ["certificate signing request is issued", "Approved,Issued"];
    Success::Past(&[DiskFull]) => ["able to reduce ephemeral-storage pressure",
        "able to reduce resource pressure"];
};

const UNTIL_ADMITTED: &[Code] = &[
    ServerUnreachable,
    ServerNotReady,
    ServerEndpointWrong,
    MtuBlackhole,
    ProxyInterference,
    DnsUnresolved,
    NoDefaultRoute,
    TokenRejected,
    TokenMalformed,
    CaMismatch,
    TlsNameMismatch,
    ClockSkew,
    CertificateExpired,
    NodePasswordRejected,
    NodeNameTaken,
    AgentConfigInvalid,
    NmCloudSetupEnabled,
    InstallFailed,
    Unknown,
];

const OUTLIVE_READINESS: &[Code] =
    &[AdvertisedAddressUnreachable, DnsLoop, ResolvConfMissing, CloudProviderUninitialized, MachineIdCloned];

const OUTLIVE_REGISTRATION: &[Code] =
    &[CniNotReady, PodCidrUnassigned, CpuUnsupported, ServiceCrashing, OutOfMemory];

impl Success {
    pub fn clears(self, code: Code) -> bool {
        match self {
            Success::Past(codes) => codes.contains(&code),
            Success::Admitted => UNTIL_ADMITTED.contains(&code),
            Success::Registered => Success::Ready.clears(code) && !OUTLIVE_REGISTRATION.contains(&code),
            Success::Joined => Success::Registered.clears(code) || code == AdvertisedAddressUnreachable,
            Success::Ready => !OUTLIVE_READINESS.contains(&code),
        }
    }
}

/// The earlier faults that must have passed for this one to be met at all.
pub fn disproves(code: Code) -> &'static [Code] {
    match code {
        NodePasswordRejected | NodeNameTaken | AdvertisedAddressUnreachable => &[
            ServerUnreachable,
            ServerNotReady,
            ServerEndpointWrong,
            MtuBlackhole,
            DnsUnresolved,
            ClockSkew,
            CaMismatch,
            TokenMalformed,
            TokenRejected,
        ],
        TokenRejected | CaMismatch | TlsNameMismatch | ServerEndpointWrong => {
            &[ServerUnreachable, ServerNotReady, DnsUnresolved]
        }
        _ => &[],
    }
}

/// Whether `effect` is only what `cause` looks like from further out.
pub fn explains(cause: Code, effect: Code) -> bool {
    let effects: &[Code] = match cause {
        NoDefaultRoute => {
            &[DnsUnresolved, ServerUnreachable, ImagePullFailed, InstallFailed, InterfaceMissing]
        }
        DnsUnresolved | ProxyInterference => &[ImagePullFailed, InstallFailed],
        ClockSkew | DiskFull => &[ImagePullFailed, InstallFailed, RuntimeDown],
        AdvertisedAddressUnreachable | ServerNotReady => &[ServerUnreachable, MtuBlackhole],
        StaleClusterState => &[PortInUse],
        InterfaceMissing => &[NodeIpWrong],
        HostnameInvalid | HostnameDrift => &[NodeDeleted],
        RuntimeConfigInvalid | SnapshotterUnsupported => &[RuntimeDown, CriDisabled],
        CriDisabled | ExecDenied => &[RuntimeDown],
        CpuUnsupported => &[CniNotReady, ServiceCrashing, RuntimeDown],
        NodePasswordRejected | NodeDeleted => &[TokenRejected],
        InotifyExhausted => &[RuntimeDown, CriDisabled, ServiceCrashing, CniNotReady],
        OutOfMemory => &[RuntimeDown, ServiceCrashing],
        ServiceCrashing => &[RuntimeDown],
        PodCidrUnassigned | KernelModuleMissing | ImagePullFailed | VersionSkew => &[CniNotReady],
        _ => &[],
    };
    effects.contains(&effect)
}
