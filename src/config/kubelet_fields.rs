//! The top-level fields of KubeletConfiguration v1beta1 in Kubernetes 1.34, and the values that the kubelet takes for them.

use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Kind {
    Switch,
    Whole,
    Number,
    Text,
    Time,
    List,
    Map,
}

const FIELDS: [(Kind, &str); 7] = [
    (
        Kind::Switch,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
        enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery failCgroupV1 \
        failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
        protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls serverTLSBootstrap \
        singleProcessOOMKill",
    ),
    (
        Kind::Whole,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
        imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS \
        maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit \
        podsPerCore port readOnlyPort registryBurst registryPullQPS",
    ),
    (Kind::Number, "memoryThrottlingFactor"),
    (
        Kind::Text,
        "address apiVersion cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
        containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress \
        imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups memoryManagerPolicy \
        podCIDR podLogsDir providerID reservedSystemCPUs resolvConf showHiddenMetricsForVersion staticPodPath staticPodURL \
        systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
        topologyManagerScope volumePluginDir",
    ),
    (
        Kind::Time,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
        fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
        nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
        streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod",
    ),
    (
        Kind::List,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist registerWithTaints \
        reservedMemory shutdownGracePeriodByPodPriority tlsCipherSuites",
    ),
    (
        Kind::Map,
        "authentication authorization cpuManagerPolicyOptions crashLoopBackOff evictionHard evictionMinimumReclaim \
        evictionSoft evictionSoftGracePeriod featureGates kubeReserved logging memorySwap qosReserved staticPodURLHeader \
        systemReserved topologyManagerPolicyOptions tracing userNamespaces",
    ),
];
pub const RESOURCES: &str = "cpu memory ephemeral-storage pid";
pub const EVICTION_SIGNALS: &str = "memory.available allocatableMemory.available nodefs.available nodefs.inodesFree \
    imagefs.available imagefs.inodesFree containerfs.available containerfs.inodesFree pid.available";

pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    FIELDS.iter().flat_map(|(_, names)| names.split(' '))
}

pub fn kind_of(field: &str) -> Option<Kind> {
    FIELDS.iter().find(|(_, names)| names.split(' ').any(|it| it == field)).map(|(kind, _)| *kind)
}

impl Kind {
    /// What is expected, if this is not it.
    pub fn refusal(self, value: &Value) -> Option<&'static str> {
        let (fits, expected) = match self {
            Kind::Switch => (value.is_boolean(), "expected true or false"),
            Kind::Whole => (value.is_i64(), "expected a whole number"),
            Kind::Number => (value.is_number(), "expected a number"),
            Kind::Text => (value.is_string(), "expected a text"),
            Kind::Time => (value.as_str().is_some_and(is_duration), "expected a time such as 90s or 1h30m"),
            Kind::List => (value.is_array(), "expected a list"),
            Kind::Map => (value.is_object(), "expected a map of keys"),
        };
        (!fits && !value.is_null()).then_some(expected)
    }
}

/// The rest of a text that starts with a decimal number.
fn after_number(text: &str) -> Option<&str> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    number.parse::<f64>().ok().map(|_| rest)
}

/// As Go reads it, which knows no days.
fn is_duration(text: &str) -> bool {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let units = ["ns", "us", "µs", "ms", "s", "m", "h"];
    while let Some(next) =
        after_number(rest).and_then(|it| units.iter().find_map(|unit| it.strip_prefix(unit)))
    {
        rest = next;
    }
    text == "0" || (rest.is_empty() && text.len() > 1)
}

pub fn is_quantity(text: &str) -> bool {
    after_number(text.strip_prefix('+').unwrap_or(text)).is_some_and(|suffix| {
        " n u m k M G T P E Ki Mi Gi Ti Pi Ei".split(' ').any(|it| it == suffix)
            || suffix.strip_prefix(['e', 'E']).is_some_and(|it| it.parse::<i32>().is_ok())
    })
}

pub fn is_percentage(text: &str) -> bool {
    text.strip_suffix('%').and_then(|it| it.parse().ok()).is_some_and(|it: f64| (0.0..=100.0).contains(&it))
}
