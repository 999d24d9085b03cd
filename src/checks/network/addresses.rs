//! The machine has an address, and has the one that the node is to use.

use crate::checks::prelude::*;
use crate::config::AddressChoice;
use crate::host::network::View;

fn judge(choice: &AddressChoice, view: &View) -> Option<Fault> {
    if view.address_in(choice.0).is_some() {
        return None;
    }
    let neighbour = view
        .links
        .iter()
        .flat_map(|link| &link.addresses)
        .find(|own| choice.is_exact() && own.contains(&choice.0));
    Some(match neighbour {
        // The NIC is there, so no waiting will bring the address.
        Some(own) => fault!(
            Code::NodeIpWrong,
            "node.ip is {choice}, but this machine's address in that subnet is {}",
            own.addr()
        )
        .remedy("In a template, name the subnet and not one address")
        .command(format!("echo 'node: {{ip: {}}}' > /etc/joinagent/config.d/zz-ip.yaml", own.trunc())),
        None => {
            fault!(Code::InterfaceMissing, "no interface has an address in {choice}, which node.ip asks for")
        }
    })
}

pub fn no_address(view: &View) -> Option<Fault> {
    let fault = Fault::new(Code::InterfaceMissing, "no interface has an address")
        .remedy("Check the VM's NIC and its DHCP or static address")
        .see("ip -brief address");
    view.links.iter().all(|link| link.addresses.is_empty()).then_some(fault)
}

pub async fn observe(facts: &Facts) -> Observation {
    let view = facts.network().await?;
    let mut faults: Vec<Fault> =
        facts.settings.node.ip.iter().filter_map(|choice| judge(choice, &view)).collect();
    if let Some(name) = facts.agent_setting("flannel-iface").as_str()
        && view.link_named(name).is_none_or(|link| link.addresses.is_empty())
    {
        faults.push(fault!(
            Code::InterfaceMissing,
            "flannel-iface is {name}, which is absent or has no address"
        ));
    }
    if faults.is_empty() {
        faults.extend(no_address(&view));
    }
    Ok(faults.into_iter().map(|fault| Finding::fault(fault.evidence_lines(view.describe()))).collect())
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_missing_nic_is_told_from_a_wrong_address() {
        let scratch = Scratch::new();
        for (config, expected) in [
            ("node: {ip: 192.0.2.0/24}", vec![]),
            ("node: {ip: 192.0.2.5}", vec![]),
            ("node: {ip: 192.0.2.6}", vec![Code::NodeIpWrong]),
            ("node: {ip: 198.51.100.6}", vec![Code::InterfaceMissing]),
            ("node: {ip: [192.0.2.0/24, '2001:db8::/64']}", vec![Code::InterfaceMissing]),
            ("cluster: {extra_config: {flannel-iface: eth1}}", vec![Code::InterfaceMissing]),
        ] {
            assert_eq!(seen("addresses", &scratch.facts(K3s, config)).await.0, expected, "{config}");
        }
    }
}
