//! Pods get a resolver file that exists, and that names servers which a pod can reach.

use std::net::IpAddr;

use async_trait::async_trait;

use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::Job;
use crate::faults::{Code, Fault};
use crate::host::PUBLIC;
use crate::host::dns::{RESOLV_CONF, RESOLVED_UPSTREAM, server_lines};

/// k3s and RKE2 choose among the first two by themselves.
const CANDIDATES: [&str; 3] = [RESOLV_CONF, RESOLVED_UPSTREAM, "/run/NetworkManager/no-stub-resolv.conf"];

pub struct PodResolver;

fn is_usable(job: &Job, path: &str) -> bool {
    let servers = job.host.dns.servers(path);
    !servers.is_empty() && !servers.iter().any(IpAddr::is_loopback)
}

fn replacement(job: &Job) -> Option<&'static str> {
    CANDIDATES.into_iter().find(|path| is_usable(job, path))
}

#[async_trait(?Send)]
impl Check for PodResolver {
    async fn observe(&self, job: &Job, mode: Mode) -> Observation {
        let (kubelet, is_whole) = job.kubelet_config().await;
        let fault = match kubelet["resolvConf"].as_str() {
            None if !is_whole => return Err(Trouble::Skipped("the kubelet's settings are not known")),
            None if CANDIDATES[..2].iter().any(|path| is_usable(job, path))
                && (!job.is_kubeadm() || is_usable(job, RESOLV_CONF)) =>
            {
                return Ok(Vec::new());
            }
            None if !job.is_kubeadm() => Fault::new(
                Code::DnsLoop,
                format!("no resolver file suits pods, so {} would give them 8.8.8.8", job.distribution),
            ),
            Some(path) if path.is_empty() || is_usable(job, path) => return Ok(Vec::new()),
            Some(path) if !job.host.files.exists(path) => Fault::new(
                Code::ResolvConfMissing,
                format!("the kubelet gives pods {path}, which does not exist here"),
            ),
            path => Fault::new(
                Code::DnsLoop,
                format!(
                    "the kubelet gives pods {}, which names no server that they can reach",
                    path.unwrap_or(RESOLV_CONF)
                ),
            ),
        };
        // A choice that was made for this node is reported, not overruled.
        let is_inherited = !job.settings.node.kubelet.contains_key("resolvConf")
            && (job.is_kubeadm() || kubelet["resolvConf"].is_null());
        let has_cure = replacement(job).is_some() || !job.settings.network.fallback_dns.is_empty();
        Ok(vec![Finding::warning(fault).repairable_if(mode == Mode::Join && is_inherited && has_cure)])
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        let path = match replacement(job) {
            Some(path) => path.to_owned(),
            None => {
                let path = format!(
                    "/etc/{}/joinagent-resolv.conf",
                    if job.is_kubeadm() { "kubernetes" } else { "rancher" }
                );
                let servers = server_lines(&job.settings.network.fallback_dns);
                job.host.files.write(&path, servers, PUBLIC).map(|_| path)?
            }
        };
        match job.is_kubeadm() {
            true => job.memory.kubelet.borrow_mut()["resolvConf"] = path.as_str().into(),
            false => job.memory.agent_config.borrow_mut()["resolv-conf"] = path.as_str().into(),
        }
        Ok(format!("gave pods the resolver file {path}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    fn inheriting(scratch: &Scratch, path: &str) -> Job {
        let facts = crate::cluster::ServerFacts {
            kubelet: serde_json::json!({"resolvConf": path}),
            ..Default::default()
        };
        Job::sample(scratch, Distribution::Kubeadm, "").knowing(facts)
    }

    #[tokio::test]
    async fn an_inherited_path_gives_way_to_one_that_works() {
        for (path, code) in [(RESOLV_CONF, Code::DnsLoop), ("/elsewhere", Code::ResolvConfMissing)] {
            let scratch = Scratch::new();
            scratch.write(RESOLV_CONF, "nameserver 127.0.0.53\n");
            scratch.write(CANDIDATES[1], "nameserver 192.0.2.53\n");
            let mut job = inheriting(&scratch, path);
            assert_repairs("pod resolver", code, &scratch, &mut job).await;
            assert_eq!(job.own_kubelet_config()["resolvConf"], CANDIDATES[1]);
        }
    }

    #[tokio::test]
    async fn k3s_gets_the_fallback_rather_than_a_public_resolver() {
        let scratch = Scratch::new();
        let mut job = Job::sample(&scratch, Distribution::K3s, "network: {fallback_dns: 192.0.2.53}");
        assert_repairs("pod resolver", Code::DnsLoop, &scratch, &mut job).await;
        assert_eq!(
            scratch.read(job.agent_setting("resolv-conf").as_str().unwrap()),
            "nameserver 192.0.2.53\n"
        );
    }
}
