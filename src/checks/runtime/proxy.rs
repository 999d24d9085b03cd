//! The runtime pulls through the configured proxy, and no proxy stands between node and cluster.

use crate::checks::prelude::*;
use crate::distro::environment_files;
use crate::runtime::{CONTAINERD, SOCKETS, chosen_socket, listens, uses_containerd};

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
    fn files(&self) -> Vec<FileChange> {
        let base = format!("/etc/systemd/system/{}.d/90-joinagent-proxy", self.unit);
        let both_cases = |(name, value): &(&str, String)| {
            format!("{name}={0}\n{1}={0}\n", quoted(value), name.to_lowercase())
        };
        let drop_in = format!("# Written by joinagent.\n[Service]\nEnvironmentFile=-{base}.env\n");
        let files = [
            FileChange::new(format!("{base}.conf"), drop_in, PUBLIC),
            FileChange::new(
                format!("{base}.env"),
                self.variables.iter().map(both_cases).collect::<String>(),
                PRIVATE,
            ),
        ];
        files.map(|file| file.read_by(Reader::Systemd).read_by(Reader::Unit(self.unit.clone()))).into()
    }
}

/// cri-dockerd leaves the pulling to Docker, whose restart would end its containers.
fn pulling_unit(facts: &Facts) -> Option<&'static str> {
    let (socket, crio) = SOCKETS[1];
    match uses_containerd(facts) {
        true => Some(CONTAINERD),
        false => chosen_socket(facts)
            .map_or_else(|| listens(&facts.files, socket), |it| it == socket)
            .then_some(crio),
    }
}

fn configured(facts: &Facts) -> Option<Plan> {
    let proxy = &facts.settings.network.proxy;
    let unit = if facts.features.embeds_runtime { &facts.layout.unit } else { pulling_unit(facts)? };
    let urls = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)].into_iter();
    let mut variables: Vec<_> =
        urls.filter_map(|(name, url)| Some((name, url.as_ref()?.expose().to_owned()))).collect();
    variables.push(("NO_PROXY", facts.no_proxy().join(",")));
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
async fn inherited(facts: &Facts) -> Result<Option<Plan>, HostError> {
    let Some(told) = facts.server().await.ok().filter(|_| facts.features.kubelet == "kubelet") else {
        return Ok(None);
    };
    let unit = &facts.layout.unit;
    let mut assignments = facts.environment().await?;
    assignments.extend(facts.unit(unit).await?.environment);
    for (_, text) in environment_files(&facts.files) {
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
    let caught = told.advertised.iter().find(|server| !exempts(no_proxy, &server.host));
    Ok(variable("HTTPS_PROXY").and(caught).map(|server| Plan {
        unit: unit.clone(),
        variables: vec![(
            "NO_PROXY",
            format!("{},{no_proxy}", facts.no_proxy().join(",")).trim_end_matches(',').to_owned(),
        )],
        summary: format!(
            "{unit} would reach {} through its HTTPS_PROXY, although the direct way works",
            server.authority()
        ),
    }))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    facts.server().await.ok()?;
    Some(json!(Vec::from_iter(
        configured(facts).into_iter().chain(inherited(facts).await.ok()?).map(|plan| plan.unit)
    )))
}

pub async fn observe(facts: &Facts) -> Observation {
    if facts.lifecycle.is_adopted() {
        return Err(Trouble::Skipped("the node has proved its way to the server"));
    }
    facts.server().await.map_err(|_| Trouble::Undecided("the exemptions come from the server"))?;
    let plans = configured(facts)
        .map(|it| (it, true))
        .into_iter()
        .chain(inherited(facts).await?.map(|it| (it, false)));
    let finding = |(plan, is_setup): (Plan, bool)| {
        let changes = Some(outdated(facts, plan.files())).filter(|it| !it.is_empty())?;
        let names: Vec<&str> = plan.variables.iter().map(|(name, _)| *name).collect();
        let finding = Finding::warning(Fault::new(Code::ProxyInterference, &plan.summary));
        Some(
            finding
                .repaired_by(format!("set {} for {}", names.join(", "), plan.unit), changes)
                .setup_if(is_setup),
        )
    };
    let unused = Fault::new(
        Code::ProxyInterference,
        "network.proxy is not in force for pulls: joinagent gives it only to containerd and CRI-O",
    )
    .remedy("Set the proxy in the runtime's own unit.");
    let is_unused = facts.settings.network.proxy.is_set() && configured(facts).is_none();
    Ok(plans.filter_map(finding).chain(is_unused.then(|| Finding::warning(unused))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    fn sample(scratch: &Scratch, distribution: Distribution, config: &str) -> Facts {
        let told = ServerFacts {
            advertised: vec!["192.0.2.10".parse().unwrap()],
            ranges: vec!["10.42.0.0/16".parse().unwrap()],
            ..ServerFacts::default()
        };
        scratch.facts(distribution, config).knowing(told)
    }

    #[tokio::test]
    async fn the_configured_proxy_goes_in_a_private_file_with_the_cluster_exempt() {
        let scratch = Scratch::new();
        let mut facts = sample(&scratch, K3s, "network: {proxy: {https: 'http://u:proxy-pass@p:3128'}}");
        assert_repairs("proxy", Code::ProxyInterference, &scratch, &mut facts).await;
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
        let mut facts = sample(&scratch, Kubeadm, "");
        assert_eq!(seen("proxy", &facts).await, (vec![], vec![]));
        scratch.fake.environment.borrow_mut().push("NO_PROXY=.corp".to_owned());
        assert_repairs("proxy", Code::ProxyInterference, &scratch, &mut facts).await;
        assert!(
            scratch
                .read("/etc/systemd/system/kubelet.service.d/90-joinagent-proxy.env")
                .contains("192.0.2.10,::1,localhost,.corp\"")
        );
    }

    #[test]
    fn a_value_stays_text_in_the_environment_file() {
        assert_eq!(quoted("a,\n\tb%41'"), "\"a,\n\tb%41'\"");
        assert_eq!(quoted(r#"\"$a`"#), r#""\\\"\$a\`""#);
    }

    #[tokio::test]
    async fn cri_o_gets_the_proxy_and_another_runtime_a_warning() {
        for (socket, is_written) in [("/run/crio/crio.sock", true), ("/run/cri-dockerd.sock", false)] {
            let scratch = Scratch::new();
            scratch.runtime(socket);
            let report =
                check("proxy", &sample(&scratch, Kubeadm, "network: {proxy: {https: 'http://p:3128'}}"))
                    .await;
            let found =
                scratch.host.files.exists("/etc/systemd/system/crio.service.d/90-joinagent-proxy.env");
            assert_eq!((found, report.warnings.is_empty()), (is_written, is_written));
        }
    }
}
