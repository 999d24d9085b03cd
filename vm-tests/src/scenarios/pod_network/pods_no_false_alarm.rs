//! On a node that was joined by hand, nothing that is not this node's fault gives a warning, however often it is tested.

use serde_json::{Value, json};

use super::{GRACE, grace_period, test_now};
use crate::overlay::{DEAD_PEER, DNS_SERVICE, Judge, Overlay, PEER};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const RERUNS: usize = 20;
const MOST_KIB: u32 = 10 * 1024;

pub fn run(lab: &Lab) -> Result {
    let (overlay, token) = (Overlay::start(lab, None)?, lab.cluster.token()?);
    let vm = lab.boot(overlay.equip(VmSpec::new("by-hand").named_by_smbios().prepared_for_kubeadm())?)?;
    vm.run(&format!("hostname by-hand; echo 127.0.1.1 by-hand >>/etc/hosts; {}", token.join_command))?;
    overlay.connect(&vm)?;
    let due = grace_period(lab, &vm)?;
    let judge = overlay.judge(&vm)?;
    vm.write(CONFIG_FILE, token.config())?;
    judge.confirms("ok")?;
    let case = |name: &str, result: &str, resolves: bool| gives(lab, &vm, &judge, name, (result, resolves));
    case("all is well", "ok", true)?;
    // Until then, nothing would warn anyway.
    wait::within(2 * GRACE, "the grace period to end", || Ok(due.elapsed()), |it| !it.is_zero())?;

    overlay.list_dns_pods(&[PEER, DEAD_PEER])?;
    case("one of two DNS pods is dead", "ok", true)?;
    overlay.list_dns_pods(&[DEAD_PEER])?;
    case("the only DNS pod's node is dead", "unknown", false)?;
    overlay.list_endpoints(&[(judge.address()?, vm.name().to_owned())])?;
    case("no DNS pod is on another node", "unknown", false)?;
    overlay.list_dns_pods(&[PEER])?;

    overlay.peer.stop_dns();
    case("the DNS pod is down", "unknown", false)?;
    overlay.peer.start_dns(lab)?;

    let (network, pod) = (overlay.network, judge.address()?);
    overlay.peer.ip_in_dns_pod(&format!(
        "route add {pod} via {network}.{PEER}.1\nroute add blackhole {network}.0.0/16"
    ))?;
    case("a policy admits only real pods", "unknown", true)?;
    overlay.peer.ip_in_dns_pod(&format!("route delete blackhole {network}.0.0/16"))?;

    vm.run(&format!(
        "ip link add nodelocaldns type bridge; ip address add {DNS_SERVICE}/32 dev nodelocaldns"
    ))?;
    case("NodeLocal DNS holds the Service's address", "ok", true)?;
    vm.run("ip link delete nodelocaldns")?;

    lab.cluster.apply(&json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "kube-dns", "namespace": "kube-system"},
        "subsets": [{"addresses": [{"ip": "2001:db8::10", "nodeName": "peer"}], "ports": [{"port": 53, "protocol": "UDP"}]}]}))?;
    case("the DNS pods have only IPv6", "unknown", false)?;

    ensure_eq!(vm.run("journalctl --quiet --unit joinagent --priority warning")?, "");
    let resident = vm.run(
        "awk '/^VmRSS/ { print $2 }' /proc/$(systemctl show --value --property MainPID joinagent)/status",
    )?;
    lab.note(&format!("the guard has {resident} KiB"));
    ensure!(resident.parse().is_ok_and(|it: u32| it <= MOST_KIB), "that is over {MOST_KIB} KiB");
    Ok(())
}

/// `doctor` names a failure at once, where the daemon would first repeat the test.
fn gives(lab: &Lab, vm: &Vm, judge: &Judge, name: &str, (result, resolves): (&str, bool)) -> Result {
    wait::until("kube-proxy to follow", || judge.resolves(), |it| *it == resolves)?;
    test_now(vm)?;
    vm.wait_for_status(result, |it| it.pod_network_is(result))?;
    for _ in 0..RERUNS {
        let seen: Value = serde_json::from_str(&vm.run("joinagent doctor --json")?)?;
        ensure!(seen["warnings"] == json!([]) && seen["pod_network"]["result"] == result, "{name}: {seen:#}");
    }
    lab.note(&format!("{name}: {RERUNS} times {result}"));
    Ok(())
}
