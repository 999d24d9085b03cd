//! There is a default route. Only a configured gateway is ever added.

use std::net::IpAddr;

use crate::checks::prelude::*;
use crate::host::network::{Link, OUR_ROUTE_METRIC, View};
use crate::lifecycle::Lifecycle;

/// The link whose subnet holds the gateway; else the node's; else the only one that could be meant.
fn link_for<'a>(facts: &Facts, gateway: IpAddr, view: &'a View) -> Option<&'a Link> {
    let of_family =
        |link: &&Link| link.is_up && link.addresses.iter().any(|it| it.addr().is_ipv4() == gateway.is_ipv4());
    let mut candidates: Vec<&Link> = view.links.iter().filter(of_family).collect();
    let by_subnet =
        candidates.iter().copied().find(|link| link.addresses.iter().any(|subnet| subnet.contains(&gateway)));
    // A bridge such as docker0 has an address, and leads nowhere.
    candidates.retain(|link| facts.files.exists(&format!("/sys/class/net/{}/device", link.name)));
    let choices = &facts.settings.node.ip;
    let by_node = || choices.iter().find_map(|choice| view.address_in(choice.0)).map(|(link, _)| link);
    let the_only = || candidates.first().copied().filter(|_| candidates.len() == 1 && choices.is_empty());
    by_subnet.or_else(by_node).or_else(the_only)
}

/// The `.network` file by which networkd manages a link.
pub(super) fn network_file(files: &FileView, link: &Link) -> Option<String> {
    let state = files.peek(&format!("/run/systemd/netif/links/{}", link.index))?;
    state.lines().find_map(|line| line.strip_prefix("NETWORK_FILE="))?.rsplit('/').next().map(str::to_owned)
}

/// Hands the route to whatever manages the link, so that it returns with each lease and boot.
async fn lasting(facts: &Facts, gateway: IpAddr, link: &Link, view: &View) -> Option<FileChange> {
    let files = &facts.files;
    if let Some(name) = network_file(files, link) {
        // A file that several links share would give each of them the route.
        if view
            .links
            .iter()
            .any(|other| other.index != link.index && network_file(files, other).as_ref() == Some(&name))
        {
            return None;
        }
        let route = format!(
            "# Written by joinagent.\n[Route]\nGateway={gateway}\nGatewayOnLink=yes\nMetric={OUR_ROUTE_METRIC}\n"
        );
        let path = format!("/etc/systemd/network/{name}.d/50-joinagent-route.conf");
        return Some(FileChange::new(path, route, PUBLIC).read_by(Reader::Networkd));
    }
    let mut dirs = ["/etc/network/if-up.d", "/etc/NetworkManager/dispatcher.d"];
    // cloud-init brings NetworkManager's directory to machines that lack the program.
    if facts.unit("NetworkManager.service").await.is_ok_and(|unit| !unit.is_stopped()) {
        dirs.reverse();
    }
    let (dir, name) = (dirs.iter().find(|dir| files.exists(dir))?, shlex::try_quote(&link.name).ok()?);
    let add = format!("ip route replace default via {gateway} dev {name} onlink metric {OUR_ROUTE_METRIC}");
    let script = format!(
        "#!/bin/sh\n# Written by joinagent.\n[ \"${{IFACE:-$1}}\" = {name} ] || exit 0\n{add} || true\n"
    );
    Some(FileChange::new(format!("{dir}/50-joinagent-route"), script, 0o755))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    Some(json!(facts.settings.network.gateway))
}

pub async fn observe(facts: &Facts) -> Observation {
    let (view, gateway) = (facts.network().await?, facts.settings.network.gateway);
    let of_family =
        view.default_routes.iter().filter(|route| gateway.is_none_or(|it| it.is_ipv4() == route.is_ipv4));
    let (ours, others): (Vec<_>, Vec<_>) =
        of_family.partition(|route| gateway.is_some() && route.ours_via == gateway);
    if !others.is_empty() {
        return Ok(Vec::new());
    }
    let fault =
        Fault::new(Code::NoDefaultRoute, "the machine has no default route").evidence_lines(view.describe());
    let finding =
        match gateway.map(|gateway| (gateway, link_for(facts, gateway, &view))) {
            Some((gateway, Some(link))) => {
                let file = lasting(facts, gateway, link, &view).await;
                let until = if file.is_some() { "" } else { "; joinagent adds it again at each boot" };
                let summary = format!("added a default route via {gateway} on {}{until}", link.name);
                // The route comes first, or the network manager would race for it.
                let route = ours.is_empty().then(|| Change::Route { gateway, link: link.clone() });
                // During a boot, the agent may only be quicker than the hook that it has installed.
                let file = file.map(Change::from);
                let is_due_anyway = matches!(facts.lifecycle, Lifecycle::Member(it) if it.is_booting)
                    && file.as_ref().is_some_and(|it| it.is_in_place(&facts.files));
                Finding::fault(fault)
                    .repaired_by(summary, Vec::from_iter(file))
                    .after(route)
                    .setup_if(is_due_anyway)
            }
            Some((gateway, None)) => Finding::fault(fault.evidence(format!(
                "no interface clearly leads to the gateway {gateway}; node.ip can name one"
            ))),
            None => Finding::fault(
                fault
                    .remedy("Have DHCP offer a router, or name the gateway")
                    .see("echo 'network: {gateway: ADDRESS}' > /etc/joinagent/config.d/zz-gateway.yaml"),
            ),
        };
    // A kubelet that is told its address needs no route to guess it from.
    let blocks = facts.features.embeds_pod_network || facts.settings.node.ip.is_empty();
    finding.blocking_if(blocks).quiet_if(!ours.is_empty()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    fn without_route() -> Scratch {
        let scratch = Scratch::new();
        scratch.fake.view.borrow_mut().default_routes.clear();
        ["eth0", "eth1"].iter().for_each(|nic| scratch.write(&format!("/sys/class/net/{nic}/device"), ""));
        scratch
    }

    #[tokio::test]
    async fn the_configured_gateway_is_added_and_handed_to_networkd() {
        let scratch = without_route();
        scratch.write(
            "/run/systemd/netif/links/2",
            "NETWORK_FILE=/run/systemd/network/10-netplan-eth0.network\n",
        );
        let mut facts = scratch.facts(K3s, "network: {gateway: 198.51.100.1}");
        assert_repairs("route", Code::NoDefaultRoute, &scratch, &mut facts).await;
        assert_eq!(scratch.requests(), ["route via 198.51.100.1 on eth0", "reload networkd"]);
        assert!(
            scratch
                .read("/etc/systemd/network/10-netplan-eth0.network.d/50-joinagent-route.conf")
                .contains("Gateway=198.51.100.1\n")
        );
    }

    #[tokio::test]
    async fn neither_a_gateway_nor_its_link_is_guessed() {
        let scratch = without_route();
        let eth1 = Link {
            index: 3,
            name: "eth1".to_owned(),
            is_up: true,
            mtu: 1500,
            addresses: vec!["203.0.113.5/32".parse().unwrap()],
        };
        scratch.fake.view.borrow_mut().links.push(eth1);
        for config in ["", "network: {gateway: 198.51.100.1}"] {
            let report = check("route", &scratch.facts(K3s, config)).await;
            assert_eq!((report.faults[0].code, scratch.requests().len()), (Code::NoDefaultRoute, 0));
        }
    }

    #[tokio::test]
    async fn the_hook_is_for_the_network_manager_that_runs() {
        let dirs = ["/etc/network/if-up.d", "/etc/NetworkManager/dispatcher.d"];
        for (active, dir) in ["inactive", "active"].into_iter().zip(dirs) {
            let scratch = without_route();
            dirs.iter().for_each(|dir| scratch.write(&format!("{dir}/other"), ""));
            scratch.unit("NetworkManager.service", active, "enabled");
            check("route", &scratch.facts(K3s, "network: {gateway: 192.0.2.1}")).await;
            assert!(scratch.host.files.exists(&format!("{dir}/50-joinagent-route")), "{active}");
        }
    }

    #[tokio::test]
    async fn a_route_that_its_own_hook_is_about_to_add_is_no_repair() {
        let scratch = without_route();
        scratch.write("/etc/network/if-up.d/other", "");
        let mut facts = scratch.facts(K3s, "network: {gateway: 192.0.2.1}");
        assert_eq!(check("route", &facts).await.repairs.len(), 1);
        scratch.fake.view.borrow_mut().default_routes.clear();
        facts.lifecycle =
            Lifecycle::Member(crate::lifecycle::Member { is_booting: true, ..Default::default() });
        let report = check("route", &facts).await;
        assert_eq!((report.repairs.len(), report.setup.len()), (0, 1));
    }
}
