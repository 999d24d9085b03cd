use super::explain;
use super::{codes, faults};
use crate::faults::Code::*;

const BALANCER: &str =
    "Running load balancer k3s-agent-load-balancer 127.0.0.1:6444 -> [] [default: 203.0.113.5:6443]";
const NO_ANSWER: &str = r#"failed to get CA certs: Get "https://127.0.0.1:6444/cacerts": EOF"#;
const REJECTED: &str = "server is not ready: Node password rejected, duplicate hostname";
const REGISTERED: &str = r#""Successfully registered node" node="w7""#;
const NO_NETWORK: &str = r#""Container runtime network not ready" networkReady="NetworkReady=false""#;
const READY: &str = "Fast updating node status as it just became ready";
const KUBELET_TIMEOUT: &str = "error execution phase kubelet-start: timed out waiting for the condition";

fn tunnel_error(address: &str) -> String {
    format!(r#"msg="Failed to connect to proxy" error="dial tcp {address}: i/o timeout""#)
}

fn at(second: u32, line: &str) -> String {
    let (hours, minutes) = (second / 3600 % 24, second / 60 % 60);
    format!("Mar 01 {hours:02}:{minutes:02}:{:02} w7 k3s[7]: {line}\n", second % 60)
}

fn every_five_seconds(seconds: std::ops::Range<u32>, line: &str) -> String {
    seconds.step_by(5).map(|second| at(second, line)).collect()
}

#[test]
fn the_innermost_cause_hides_its_effects_in_either_order() {
    let pairs = [
        (
            "[ERROR Port-10250]: in use",
            "[ERROR FileAvailable--etc-kubernetes-pki-ca.crt]: x",
            StaleClusterState,
        ),
        ("[ERROR CRI]: container runtime is not running", "failed to load TOML: x", RuntimeConfigInvalid),
        ("failed to get sandbox image \"pause\"", "write /var/lib/x: no space left on device", DiskFull),
        ("invalid node-ip: invalid ip format ''", "no such network interface", InterfaceMissing),
        (NO_NETWORK, "node \"w7\" pod cidr not assigned", PodCidrUnassigned),
    ];
    for (effect, cause, code) in pairs {
        assert_eq!(codes(&format!("{effect}\n{cause}")), [code]);
        assert_eq!(codes(&format!("{cause}\n{effect}")), [code]);
    }
}

#[test]
fn unrelated_faults_are_all_listed() {
    let log = "[ERROR FileExisting-conntrack]: conntrack not found in system path\n\
        [ERROR Port-10250]: Port 10250 is in use\n\
        [ERROR Swap]: running with swap on is not supported";
    assert_eq!(codes(log), [SwapEnabled, BinaryMissing, PortInUse]);
}

#[test]
fn among_equals_the_latest_comes_first() {
    let log = "--server is required\nrestarting\n--token is required";
    assert_eq!(codes(log), [TokenMalformed, AgentConfigInvalid]);
}

#[test]
fn an_answer_from_the_server_ends_its_silence() {
    assert_eq!(codes(&format!("{NO_ANSWER}\n{REJECTED}")), [NodePasswordRejected]);
}

#[test]
fn an_error_before_success_was_transient_and_one_after_it_counts() {
    assert_eq!(codes(&format!("{NO_ANSWER}\n{REJECTED}\n{REGISTERED}")), []);
    assert_eq!(codes(&format!("{REJECTED}\n{REGISTERED}\n{NO_ANSWER}")), [ServerUnreachable]);
}

#[test]
fn some_faults_outlive_registration() {
    let tunnel = tunnel_error("10.0.2.15:6443");
    assert_eq!(codes(&format!("{tunnel}\n{REGISTERED}\n{READY}")), [AdvertisedAddressUnreachable]);
    assert_eq!(codes(&format!("{tunnel}\nRemotedialer connected to proxy")), []);
    assert_eq!(codes(&format!("plugin/loop: Loop (x) detected\n{REGISTERED}\n{READY}")), [DnsLoop]);
    assert_eq!(codes(&(every_five_seconds(0..90, NO_NETWORK) + &at(90, REGISTERED))), [CniNotReady]);
}

#[test]
fn a_missing_network_is_a_fault_only_after_the_first_moments() {
    // Across midnight, as only the time of day is read.
    let start = 24 * 3600 - 20;
    let log = |seconds| at(start, REGISTERED) + &every_five_seconds(start..start + seconds, NO_NETWORK);
    assert_eq!(codes(&log(40)), []);
    assert_eq!(codes(&log(90)), [CniNotReady]);
    assert_eq!(codes(&(log(90) + &at(start + 91, READY))), []);
}

#[test]
fn two_brief_starts_do_not_add_up_to_a_lasting_fault() {
    let start = |second| at(second, "Started kubelet") + &at(second, NO_NETWORK);
    assert_eq!(codes(&(start(0) + &start(3600))), []);
}

#[test]
fn a_repeating_error_that_stops_has_passed_but_a_final_one_stands() {
    let quiet = every_five_seconds(10..600, "all is well");
    let blip = r#""Failed to update lease" err="dial tcp 203.0.113.5:6443: connect: connection refused""#;
    assert_eq!(codes(&at(0, blip)), [ServerUnreachable]);
    assert_eq!(codes(&(at(0, blip) + &quiet)), []);
    assert_eq!(codes(&(at(0, "[ERROR Swap]: on") + &quiet)), [SwapEnabled]);
}

#[test]
fn a_kubelets_stalled_handshake_gives_way_to_a_plainer_fault() {
    let stalled = "Unable to register node: net/http: TLS handshake timeout";
    assert_eq!(codes(stalled), [MtuBlackhole]);
    assert_eq!(codes(&format!("failed to get sandbox image \"pause\"\n{stalled}")), [ImagePullFailed]);
}

#[test]
fn a_workloads_image_on_a_ready_node_is_no_join_fault() {
    assert_eq!(codes(&format!("{READY}\nBack-off pulling image \"shop:2\"")), []);
}

#[test]
fn a_warning_explains_a_later_timeout() {
    assert_eq!(codes(&format!("[WARNING Swap]: swap is on\n{KUBELET_TIMEOUT}")), [SwapEnabled]);
    let timeout = "failed to request the cluster-info ConfigMap: context deadline exceeded";
    assert_eq!(codes(&format!("[WARNING HTTPProxy]: uses proxy\n{timeout}")), [ProxyInterference]);
    let unhealthy = "It seems like the kubelet isn't running or healthy.";
    let warnings = [
        ("[WARNING IsDockerSystemdCheck]: detected \"cgroupfs\"", CgroupDriverMismatch),
        ("[WARNING FileAvailable--etc-kubernetes-kubelet.conf]: it exists", StaleClusterState),
        ("[WARNING Hostname]: hostname \"w_7\": a lowercase RFC 1123 subdomain", HostnameInvalid),
        ("[WARNING KubeletVersion]: this is not a supported version skew", VersionSkew),
    ];
    for (warning, code) in warnings {
        assert_eq!(codes(warning), []);
        assert_eq!(codes(&format!("{warning}\n{unhealthy}")), [code]);
    }
}

#[test]
fn the_cloud_setup_check_counts_when_the_start_fails_right_after_it() {
    let log = "+ /usr/bin/systemctl is-enabled --quiet nm-cloud-setup.service\n\
        rke2-agent.service: Control process exited, code=exited, status=1/FAILURE";
    assert_eq!(codes(log), [NmCloudSetupEnabled]);
}

#[test]
fn a_reset_on_the_way_to_a_multicast_name_is_a_failed_lookup() {
    assert_eq!(
        codes(&format!("{}\n{NO_ANSWER}", BALANCER.replace("203.0.113.5", "pi.local"))),
        [DnsUnresolved]
    );
}

#[test]
fn the_real_server_is_named_and_not_the_balancer() {
    let fault = &faults(&format!("{BALANCER}\n{NO_ANSWER}"))[0];
    assert!(fault.summary.contains("203.0.113.5:6443"), "{}", fault.summary);
    assert!(fault.remedy.contains("https://203.0.113.5:6443/"), "{}", fault.remedy);
    assert!(!faults(NO_ANSWER)[0].summary.contains("127.0.0.1"));
}

#[test]
fn a_dead_tunnel_blames_the_advertised_address_only_if_it_is_another() {
    assert_eq!(codes(&format!("{BALANCER}\n{}", tunnel_error("203.0.113.5:6443"))), [ServerUnreachable]);
    let fault = &faults(&format!("{BALANCER}\n{}", tunnel_error("10.0.2.15:6443")))[0];
    assert!(fault.summary.contains("10.0.2.15:6443, learnt from 203.0.113.5:6443"), "{}", fault.summary);
}

#[test]
fn an_address_that_the_cluster_added_is_not_taken_for_the_given_one() {
    let added = "Adding server to load balancer k3s-agent-load-balancer: 10.0.2.15:6443";
    let dead = tunnel_error("10.0.2.15:6443");
    assert_eq!(codes(&format!("{added}\n{dead}")), [ServerUnreachable]);
    let listed = format!("Getting list of apiserver endpoints from server\n{added}\n{dead}");
    assert_eq!(codes(&listed), [AdvertisedAddressUnreachable]);
}

#[test]
fn rke2s_second_balancer_does_not_replace_the_given_server() {
    let log = "Running load balancer rke2-agent-load-balancer 127.0.0.1:6444 -> [203.0.113.5:9345]\n\
        Running load balancer rke2-api-server-agent-load-balancer 127.0.0.1:6443 -> [203.0.113.5:6443]";
    assert_eq!(codes(&format!("{log}\n{}", tunnel_error("203.0.113.5:9345"))), [ServerUnreachable]);
}

#[test]
fn the_remedy_takes_the_nodes_name_only_when_it_is_known_and_plain() {
    assert!(faults(&at(0, REJECTED))[0].remedy.contains("delete node w7"));
    let on_server = "Mar 01 10:00:00 cp1 k3s[7]: unable to verify password for node w9: hash does not match";
    assert!(faults(on_server)[0].remedy.contains("delete node w9"));
    assert!(
        faults(&format!("Mar 01 10:00:00 $(id) k3s[7]: {REJECTED}"))[0].remedy.contains("delete node NAME")
    );
}

#[test]
fn evidence_is_short_bare_and_masked() {
    let padding = "x".repeat(3000);
    let line =
        |n| format!("level=fatal msg=\"try {n} \x07K3S_TOKEN=hunter2 {padding}: invalid token format\"");
    let evidence = faults(&(0..50).map(|n| at(n, &line(n))).collect::<String>()).remove(0).evidence;
    assert_eq!(evidence.len(), 3);
    assert!(evidence[2].starts_with("try 49 K3S_TOKEN=*** x"), "{}", evidence[2]);
    assert!(evidence.iter().all(|line| line.len() < 420 && line.ends_with("invalid token format")));
}

#[test]
fn only_explain_reports_a_failure_that_gives_no_reason() {
    assert_eq!(codes(KUBELET_TIMEOUT), []);
    assert_eq!(explain(KUBELET_TIMEOUT.as_bytes()).unwrap()[0].code, Unknown);
    assert_eq!(explain(format!("{KUBELET_TIMEOUT}\n{REGISTERED}").as_bytes()).unwrap(), []);
}

#[test]
fn a_stalled_handshake_is_put_down_to_a_proxy_that_the_log_shows() {
    let stalled = r#"Get "https://203.0.113.5:6443/cacerts": net/http: TLS handshake timeout"#;
    assert_eq!(codes(stalled), [MtuBlackhole]);
    for proxy in ["HTTPS_PROXY=http://203.0.113.80:3128", "[WARNING HTTPProxyCIDR]: pods use a proxy"] {
        assert_eq!(codes(proxy), []);
        assert_eq!(codes(&format!("{proxy}\n{stalled}")), [ProxyInterference]);
    }
}

#[test]
fn a_death_is_a_fault_and_its_cause_ranks_above_it() {
    let death =
        "Mar 01 10:00:02 w7 systemd[1]: containerd.service: Main process exited, code=dumped, status=6/ABRT";
    assert_eq!(codes(death), [ServiceCrashing]);
    let starved = "Mar 01 10:00:01 w7 containerd[7]: fatal error: runtime: out of memory";
    assert_eq!(codes(&format!("{starved}\n{death}")), [OutOfMemory]);
    let killed = "systemd[1]: k3s-agent.service: Main process exited, code=killed, status=9/KILL";
    let again = "systemd[1]: k3s-agent.service: Scheduled restart job, restart counter is at 3.";
    assert_eq!([codes(killed), codes(&format!("{again}\n{killed}"))], [vec![], vec![ServiceCrashing]]);
    let (refused, why) = (
        "/v1-k3s/serving-kubelet.crt: 401 Unauthorized",
        "unable to verify node identity: nodes \"w7\" not found",
    );
    assert_eq!(codes(&format!("{refused}\n{why}")), [NodeDeleted]);
}

#[test]
fn with_no_known_fault_the_commonest_errors_are_shown() {
    let line = |n| {
        format!(
            "E0301 10:00:0{n}.1 7 a.go:1] widget {n} is bent, token=hunter2\nI0301 10:00:00.1 7 a.go:1] fine\n"
        )
    };
    let log = format!("error: once\n{}", String::from_iter((1..=3).map(line)));
    let errors = super::super::explain(log.as_bytes()).unwrap().errors;
    assert_eq!(
        Vec::from_iter(errors.iter().map(|it| (it.count, it.message.as_str()))),
        [(3, "widget 1 is bent, token=***"), (1, "error: once")]
    );
}
