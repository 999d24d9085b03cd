//! The host carries the node's name: in the kernel, in its files, and against cloud-init.

use crate::checks::prelude::*;
use crate::config::is_node_name;
use crate::host::dns::{Answer, HOSTS};
use crate::host::kernel;

const HOSTNAME: &str = "/etc/hostname";
pub const CLOUD_INIT_DROP_IN: &str = "/etc/cloud/cloud.cfg.d/99-joinagent-hostname.cfg";
/// Where Debian and cloud-init put the machine's own name.
const OWN_ADDRESS: &str = "127.0.1.1";

/// A host name may carry a domain that the node's name lacks.
fn is_name(host_name: &str, name: &str) -> bool {
    host_name == name || host_name.split('.').next() == Some(name)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

fn lists(hosts: &str, name: &str) -> bool {
    hosts.lines().any(|line| words(line).skip(1).any(|word| word.eq_ignore_ascii_case(name)))
}

/// Gives the machine's own line the new name. Aliases stay, unless they are the old name.
fn with_name(hosts: &str, name: &str, old_names: &[String]) -> String {
    if lists(hosts, name) {
        return hosts.to_owned();
    }
    let mut lines: Vec<String> = hosts.split_inclusive('\n').map(str::to_owned).collect();
    let is_old = |word: &&str| old_names.iter().any(|old| is_name(word, old) || is_name(old, word));
    match lines.iter_mut().find(|line| words(line).next() == Some(OWN_ADDRESS)) {
        Some(line) => {
            let comment = line.find('#').map(|start| line[start..].trim_end());
            let kept: Vec<&str> = [name]
                .into_iter()
                .chain(words(line).skip(1).filter(|it| !is_old(it)))
                .chain(comment)
                .collect();
            *line = format!("{OWN_ADDRESS}\t{}\n", kept.join(" "));
        }
        None => lines.push(format!(
            "{}{OWN_ADDRESS}\t{name}\n",
            if hosts.is_empty() || hosts.ends_with('\n') { "" } else { "\n" }
        )),
    }
    lines.concat()
}

pub fn static_host_name(files: &FileView) -> String {
    let text = files.peek(HOSTNAME).unwrap_or_default();
    text.lines().find_map(|line| words(line).next()).unwrap_or_default().to_owned()
}

/// Among several addresses, a kubelet takes the one that its name resolves to. A loopback line would hide that.
async fn is_left_to_dns(facts: &Facts) -> bool {
    if facts.features.kubelet != "kubelet"
        || !facts.settings.node.ip.is_empty()
        || !facts.dns.in_hosts_file(&facts.host_name).is_empty()
    {
        return false;
    }
    let links = facts.network().await.unwrap_or_default().links;
    let own = Vec::from_iter(links.iter().flat_map(|link| &link.addresses).map(|it| it.addr()));
    let ipv4 = own.iter().filter(|it| it.is_ipv4()).count();
    (ipv4 > 1 || (ipv4 == 0 && own.len() > 1))
        && match facts.dns.resolve(&facts.host_name).await {
            Ok(found) => found.iter().any(|it| own.contains(it)),
            Err(failure) => {
                !failure.answers.is_empty() && failure.answers.iter().all(|(_, it)| *it == Answer::Silent)
            }
        }
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    Some(json!(facts.host_name)).filter(|_| !facts.host_name.is_empty())
}

pub async fn observe(facts: &Facts) -> Observation {
    let (files, name) = (&facts.files, &facts.host_name);
    if name.is_empty() {
        return Err(Trouble::Skipped("the node's name is not known"));
    }
    let old_names = [kernel::host_name(files), static_host_name(files)];
    let [current, saved] = &old_names;
    let drift = |summary: String| {
        Fault::new(Code::HostnameDrift, summary)
            .remedy("Set it, also in /etc/hosts")
            .command(format!("hostnamectl set-hostname {name}"))
    };
    let is_renaming = !is_name(current, name) || !is_name(saved, name);
    let pin =
        "# Written by joinagent: this is a node, and its name must not change.\npreserve_hostname: true\n";
    let changes = [
        (is_renaming && files.exists("/etc/cloud"))
            .then(|| FileChange::new(CLOUD_INIT_DROP_IN, pin, PUBLIC).into()),
        (!is_left_to_dns(facts).await)
            .then_some(FileChange::lines(files, HOSTS, |hosts| with_name(hosts, name, &old_names))?.into()),
        (!is_name(saved, name)).then(|| FileChange::new(HOSTNAME, format!("{name}\n"), PUBLIC).into()),
        (!is_name(current, name)).then(|| Change::HostName(name.clone())),
    ];
    let changes = changes.into_iter().flatten().collect();
    let finding = if !is_name(current, name) {
        // A node that was given its name explicitly works under any host name.
        Finding::fault(drift(format!("the host name is `{current}`, and the node's name is `{name}`")))
            .blocking_if(!facts.lifecycle.has_registered())
            .repaired_by(format!("renamed the host from {current} to {name}"), changes)
    } else if is_renaming {
        Finding::warning(drift(format!(
            "{HOSTNAME} does not say `{name}`, so a reboot may change the host name"
        )))
        .quiet_if(saved.is_empty() || facts.lifecycle.is_adopted())
        .repaired_by(format!("put the name {name} in {HOSTNAME}"), changes)
    } else {
        Finding::warning(drift(format!("{HOSTS} does not list `{name}`")))
            .quiet_if(true)
            .set_up_by(format!("listed {name} in {HOSTS}"), changes)
    };
    // An adopted node's name comes from its certificate, and may be no host name.
    finding.curable_if(is_node_name(name)).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checks::testing::*;
    use crate::properties::{file_of, lines_but};

    #[tokio::test]
    async fn the_name_is_set_everywhere_and_kept_from_cloud_init() {
        let scratch = Scratch::new();
        scratch.write("/proc/sys/kernel/hostname", "template\n");
        scratch.write(HOSTNAME, "template\n");
        scratch.write("/etc/cloud/cloud.cfg", "");
        scratch.write(
            HOSTS,
            "127.0.0.1 localhost\n127.0.1.1 template.lan template alias # own\n192.0.2.9 other",
        );
        assert_repairs("host name", Code::HostnameDrift, &scratch, &mut scratch.facts(Kubeadm, "")).await;
        assert_eq!(kernel::host_name(&scratch.host.files), "worker-1");
        assert_eq!(scratch.read(HOSTNAME), "worker-1\n");
        assert_eq!(
            scratch.read(HOSTS),
            "127.0.0.1 localhost\n127.0.1.1\tworker-1 alias # own\n192.0.2.9 other"
        );
        assert!(scratch.read(CLOUD_INIT_DROP_IN).contains("preserve_hostname: true"));
    }

    #[tokio::test]
    async fn a_domain_after_the_name_is_no_drift() {
        let scratch = Scratch::new();
        scratch.write("/proc/sys/kernel/hostname", "worker-1.example.com\n");
        assert_eq!(seen("host name", &scratch.facts(Kubeadm, "")).await, (vec![], vec![]));
    }

    #[tokio::test]
    async fn what_is_no_host_name_is_written_nowhere() {
        let scratch = Scratch::new();
        let mut facts = scratch.facts(Kubeadm, "");
        for name in ["a\n192.0.2.9 other".to_owned(), "long.".repeat(13) + "test"] {
            facts.host_name = name;
            assert_eq!(check("host name", &facts).await.faults[0].code, Code::HostnameDrift);
            assert!(scratch.host.files.list("/etc").is_empty());
        }
    }

    #[test]
    fn a_line_is_added_where_the_machine_has_none() {
        assert_eq!(
            with_name("::1 localhost # worker-1", "worker-1", &[]),
            "::1 localhost # worker-1\n127.0.1.1\tworker-1\n"
        );
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn the_edit_of_hosts_lists_the_name_once_and_touches_nothing_else(
            hosts in file_of(r"(127\.0\.1\.1|127\.0\.0\.1|::1)([ \t](old|old\.lan|alias|worker-10|worker-1)){0,3}( # note)?"),
        ) {
            let (old_names, is_own) = (["old".to_owned()], |line: &str| line.starts_with(OWN_ADDRESS));
            let edited = with_name(&hosts, "worker-1", &old_names);
            prop_assert!(lists(&edited, "worker-1"));
            prop_assert_eq!(&with_name(&edited, "worker-1", &old_names), &edited);
            prop_assert_eq!(lines_but(&edited, is_own), lines_but(&hosts, is_own));
            for kept in ["alias", "worker-10", "# note"] {
                prop_assert_eq!(edited.matches(kept).count(), hosts.matches(kept).count());
            }
        }
    }
}
