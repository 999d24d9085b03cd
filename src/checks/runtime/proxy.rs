//! The runtime pulls through the configured proxy, and no proxy stands between node and cluster.

use async_trait::async_trait;

use super::{CONTAINERD, uses_containerd};
use crate::checks::kubelet_settings::environment_files;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, Phase};
use crate::faults::{Code, Fault};
use crate::host::{HostError, PRIVATE, PUBLIC};

pub struct Proxy;

/// Variables for one unit. A proxy's URL may hold a password, so they go in a private file.
struct Plan {
    unit: String,
    variables: Vec<(&'static str, String)>,
    summary: String,
}

/// systemd knows only these escapes in an environment file, and keeps a quoted line break.
fn quoted(value: &str) -> String {
    let escape = |c: char| "\\\"$`".contains(c).then_some('\\').into_iter().chain([c]);
    format!("\"{}\"", value.chars().flat_map(escape).collect::<String>())
}

impl Plan {
    fn files(&self) -> [(String, String, u32); 2] {
        let base = format!("/etc/systemd/system/{}.d/90-joinagent-proxy", self.unit);
        let both_cases = |(name, value): &(&str, String)| {
            format!("{name}={0}\n{1}={0}\n", quoted(value), name.to_lowercase())
        };
        [
            (
                format!("{base}.conf"),
                format!("# Written by joinagent.\n[Service]\nEnvironmentFile=-{base}.env\n"),
                PUBLIC,
            ),
            (format!("{base}.env"), self.variables.iter().map(both_cases).collect(), PRIVATE),
        ]
    }
}

fn configured(job: &Job) -> Option<Plan> {
    let proxy = &job.settings.network.proxy;
    let unit = if job.is_kubeadm() { uses_containerd(job).then_some(CONTAINERD)? } else { &job.layout.unit };
    let urls = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)].into_iter();
    let mut variables: Vec<_> =
        urls.filter_map(|(name, url)| Some((name, url.as_ref()?.expose().to_owned()))).collect();
    variables.push(("NO_PROXY", job.no_proxy().join(",")));
    proxy.is_set().then(|| Plan {
        unit: unit.to_owned(),
        variables,
        summary: format!("{unit} does not use the configured proxy"),
    })
}

/// Whether Go would go round the proxy for `host`.
pub fn exempts(no_proxy: &str, host: &str) -> bool {
    no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty()).any(|entry| {
        let by_range = entry
            .parse::<ipnet::IpNet>()
            .ok()
            .zip(host.parse::<std::net::IpAddr>().ok())
            .is_some_and(|(range, it)| range.contains(&it));
        by_range
            || entry == "*"
            || entry == host
            || host.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.'])))
    })
}

/// A proxy that the kubelet inherits. The agent of k3s and RKE2 ignores it for the server.
async fn inherited(job: &Job) -> Result<Option<Plan>, HostError> {
    let Some(facts) = job.server().await.ok().filter(|_| job.is_kubeadm()) else { return Ok(None) };
    let unit = &job.layout.unit;
    let mut assignments = job.host.systemd.environment().await?;
    assignments.extend(job.host.systemd.unit(unit).await?.environment);
    for (_, text) in environment_files(&job.host.files) {
        assignments.extend(shlex::split(&text).unwrap_or_default());
    }
    let last = |name: &str| {
        assignments
            .iter()
            .rev()
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
            .filter(|it| !it.is_empty())
    };
    let variable = |name: &str| last(name).or_else(|| last(&name.to_lowercase()));
    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    let caught = facts.advertised.iter().find(|server| !exempts(no_proxy, &server.host));
    Ok(variable("HTTPS_PROXY").and(caught).map(|server| Plan {
        unit: unit.clone(),
        variables: vec![(
            "NO_PROXY",
            format!("{},{no_proxy}", job.no_proxy().join(",")).trim_end_matches(',').to_owned(),
        )],
        summary: format!(
            "{unit} would reach {} through its HTTPS_PROXY, although the direct way works",
            server.authority()
        ),
    }))
}

async fn unmet(job: &Job) -> Result<Vec<Plan>, HostError> {
    let plans = configured(job).into_iter().chain(inherited(job).await?);
    Ok(plans.filter(|plan| !plan.files().iter().all(|(path, content, _)| job.holds(path, content))).collect())
}

#[async_trait(?Send)]
impl Check for Proxy {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        // The exemptions come from the server, and a joined node has proved its way there.
        if job.phase == Phase::Joined || job.server().await.is_err() {
            return Err(Trouble::Skipped("it applies only before the join, with a server that answers"));
        }
        Ok(unmet(job)
            .await?
            .into_iter()
            .map(|plan| Finding::warning(Fault::new(Code::ProxyInterference, plan.summary)).repairable())
            .collect())
    }

    async fn repair(&self, job: &Job, fault: &Fault) -> Result<String, Fault> {
        let plan = unmet(job)
            .await?
            .into_iter()
            .find(|plan| plan.summary == fault.summary)
            .ok_or_else(|| fault.clone())?;
        let write =
            |(path, content, mode): (String, String, u32)| job.write_for(&plan.unit, &path, &content, mode);
        let [drop_in, variables] = plan.files();
        write(drop_in)?;
        job.host.systemd.reload().await?;
        // Last, because they need no reload, and their absence shows that one is due.
        write(variables)?;
        let names: Vec<&str> = plan.variables.iter().map(|(name, _)| *name).collect();
        Ok(format!("set {} for {}", names.join(", "), plan.unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{assert_repairs, check, seen};
    use crate::cluster::ServerFacts;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    fn job(scratch: &Scratch, distribution: Distribution, config: &str) -> Job {
        let facts = ServerFacts {
            advertised: vec!["192.0.2.10".parse().unwrap()],
            ranges: vec!["10.42.0.0/16".parse().unwrap()],
            ..ServerFacts::default()
        };
        Job::sample(scratch, distribution, config).knowing(facts)
    }

    #[tokio::test]
    async fn the_configured_proxy_goes_in_a_private_file_with_the_cluster_exempt() {
        let scratch = Scratch::new();
        let mut job =
            job(&scratch, Distribution::K3s, "network: {proxy: {https: 'http://u:proxy-pass@p:3128'}}");
        assert_repairs("proxy", Code::ProxyInterference, &scratch, &mut job).await;
        let path = "/etc/systemd/system/k3s-agent.service.d/90-joinagent-proxy.env";
        assert!(scratch.read(path).starts_with("HTTPS_PROXY=\"http://u:proxy-pass@p:3128\"\n"));
        assert!(
            scratch.read(path).contains("10.42.0.0/16,127.0.0.1,192.0.2.10,")
                && scratch.mode(path) == PRIVATE
        );
    }

    #[tokio::test]
    async fn an_inherited_proxy_is_kept_from_the_server() {
        let scratch = Scratch::new();
        scratch
            .fake
            .environment
            .replace(vec!["https_proxy=http://p:3128".to_owned(), "no_proxy=192.0.2.0/24".to_owned()]);
        let mut job = job(&scratch, Distribution::Kubeadm, "");
        assert_eq!(seen("proxy", &job).await, (vec![], vec![]));
        scratch.fake.environment.borrow_mut().push("NO_PROXY=.corp".to_owned());
        assert_repairs("proxy", Code::ProxyInterference, &scratch, &mut job).await;
        assert!(
            scratch
                .read("/etc/systemd/system/kubelet.service.d/90-joinagent-proxy.env")
                .contains("192.0.2.10,::1,localhost,.corp\"")
        );
    }

    #[tokio::test]
    async fn systemd_knows_the_drop_in_before_the_repair_looks_done() {
        let scratch = Scratch::new();
        let job = job(&scratch, Distribution::K3s, "network: {proxy: {https: 'http://p:3128'}}");
        let base = "/etc/systemd/system/k3s-agent.service.d/90-joinagent-proxy";
        // A directory in the way cuts the repair short.
        scratch.write(&format!("{base}.env/a"), "");
        assert_eq!(check("proxy", &job, Mode::Join).await.warnings.len(), 1);
        assert_eq!(scratch.requests(), ["reload"]);
        assert!(scratch.read(&format!("{base}.conf")).ends_with(&format!("EnvironmentFile=-{base}.env\n")));
    }

    #[test]
    fn a_value_stays_text_in_the_environment_file() {
        assert_eq!(quoted("a,\n\tb%41'"), "\"a,\n\tb%41'\"");
        assert_eq!(quoted(r#"\"$a`"#), r#""\\\"\$a\`""#);
    }
}
