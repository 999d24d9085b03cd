//! The server can be joined. The distribution's probe does the asking.

use crate::checks::prelude::*;
use crate::facts::credentials;

const TIME_SERVICES: [&str; 5] =
    ["chrony.service", "chronyd.service", "ntpsec.service", "ntpd.service", "systemd-timesyncd.service"];

/// An installed time service, if none is running.
async fn idle_time_service(facts: &Facts) -> Option<&'static str> {
    let mut idle = None;
    for name in TIME_SERVICES {
        let unit = facts.unit(name).await.ok()?;
        if !unit.is_stopped() {
            return None;
        }
        idle = idle.or(unit.is_loaded.then_some(name));
    }
    idle
}

/// A pod network of one family cannot run on a node that has only the other.
async fn family_mismatch(facts: &Facts, ranges: &[ipnet::IpNet]) -> Option<Finding> {
    let addresses = facts.node_addresses().await.ok()?;
    let (_, first) = addresses.first()?;
    let range =
        ranges.first().filter(|_| ranges.iter().all(|range| range.addr().is_ipv4() != first.is_ipv4()))?;
    let fault = fault!(
        Code::NodeIpWrong,
        "the node's address {first} is of another IP family than the cluster's {range}"
    );
    Some(Finding::fault(fault).blocking_if(facts.features.embeds_pod_network))
}

pub async fn observe(facts: &Facts) -> Observation {
    let own =
        credentials::read(&facts.files, &facts.layout.kubeconfig).filter(|_| facts.lifecycle.is_member());
    let result = match own {
        // The token no longer matters, but what the server tells may still bear a warning out.
        Some(own) => match own.look_or_fault(facts).await {
            Ok(_) => Ok(facts.server().await.ok()),
            Err(fault) => Err(fault),
        },
        None if facts.lifecycle.is_member() => {
            return Err(Trouble::Skipped("the kubelet has no credentials"));
        }
        None if facts.settings.names_a_cluster() => facts.server().await.map(Some),
        None => return Err(Trouble::Skipped("no server is configured")),
    };
    match result {
        Ok(None) => Ok(Vec::new()),
        Ok(Some(told)) => Ok(told
            .warnings
            .iter()
            .cloned()
            .map(Finding::warning)
            .chain(family_mismatch(facts, &told.ranges).await)
            .collect()),
        // The clock is never set from the server, which is not verified yet.
        Err(fault) if fault.code == Code::ClockSkew => Ok(vec![match idle_time_service(facts).await {
            Some(unit) => Finding::fault(fault)
                .repaired_by(format!("started {unit}"), vec![Change::Start(unit.to_owned())]),
            None => Finding::fault(fault),
        }]),
        Err(fault) => Err(fault.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_wrong_clock_starts_the_time_service_once_unless_that_is_turned_off() {
        let scratch = Scratch::new();
        scratch.unit("chronyd.service", "inactive", "disabled");
        for (repairs, starts) in [("{clock-skew: false}", 0), ("{}", 1), ("{}", 1)] {
            let facts = scratch.facts(K3s, &format!("cluster: {{server: a}}\nrepairs: {repairs}"));
            check("server", &facts.failing(Fault::new(Code::ClockSkew, ""))).await;
            assert_eq!(scratch.requests(), vec!["Start chronyd.service"; starts]);
        }
    }

    #[tokio::test]
    async fn the_nodes_family_must_be_among_the_clusters() {
        let scratch = Scratch::new();
        for (ranges, faults) in
            [(&["2001:db8::/56"][..], vec![Code::NodeIpWrong]), (&["2001:db8::/56", "10.42.0.0/16"], vec![])]
        {
            let told = ServerFacts {
                ranges: ranges.iter().map(|it| it.parse().unwrap()).collect(),
                ..ServerFacts::default()
            };
            let facts = scratch.facts(K3s, "cluster: {server: a}\nnode: {ip: 192.0.2.5}");
            assert_eq!(seen("server", &facts.knowing(told)).await.0, faults);
        }
    }
}
