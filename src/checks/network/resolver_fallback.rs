//! Puts a fallback name server to use, so that it hides no name that the site's own servers know.
//!
//! "No such name" is a final answer. So a fallback is never asked before a site's server that answers, and a
//! name that the site denies goes into `/etc/hosts`.

use std::net::IpAddr;

use super::route::network_file;
use crate::checks::prelude::*;
use crate::host::dns::{
    Answer, HOSTS, MOST_SERVERS, RESOLV_CONF, RESOLVED_UPSTREAM, directive, server_lines, servers_in,
};

const MARK: &str = "# joinagent";
const RESOLVED_DROP_IN: &str = "/etc/systemd/resolved.conf.d/50-joinagent.conf";
const NETWORKD_DROP_IN: &str = "/run/systemd/system/systemd-networkd.service.d/50-joinagent-dns.conf";
const DHCLIENT_HOOKS: &str = "/etc/dhcp/dhclient-enter-hooks.d";
const NETWORK_MANAGER_DROP_IN: &str = "/etc/NetworkManager/conf.d/50-joinagent-dns.conf";

fn uses_resolved(files: &FileView) -> bool {
    servers_in(&files.peek(RESOLV_CONF).unwrap_or_default()).contains(&IpAddr::from([127, 0, 0, 53]))
        || files.locate(RESOLV_CONF) == files.locate(RESOLVED_UPSTREAM)
}

/// The servers that really answer, less the fallback.
pub fn site_servers(facts: &Facts) -> Vec<IpAddr> {
    let files = &facts.files;
    let mut servers = facts.dns.servers(if uses_resolved(files) { RESOLVED_UPSTREAM } else { RESOLV_CONF });
    // Servers that joinagent gave to a link mask those of a lease that came later.
    servers.retain(|server| !facts.settings.network.fallback_dns.contains(server));
    if servers.is_empty() && uses_resolved(files) {
        let leases: String =
            files.list("/run/systemd/netif/leases").iter().filter_map(|it| files.read(it).ok()?).collect();
        let leased =
            leases.lines().filter_map(|line| line.strip_prefix("DNS=")).flat_map(str::split_whitespace);
        servers.extend(leased.filter_map(|it| it.parse::<IpAddr>().ok()));
    }
    servers
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// The addresses that joinagent has listed for `name`.
pub fn listed(files: &FileView, name: &str) -> Vec<IpAddr> {
    let hosts = files.peek(HOSTS).unwrap_or_default();
    hosts.lines().filter_map(|line| line.strip_suffix(&format!("\t{name} {MARK}"))?.parse().ok()).collect()
}

/// What makes `name` resolve, given the site's answers, and the fallback's `servers` that gave `addresses`.
pub async fn cure(
    facts: &Facts,
    name: &str,
    site: &[(IpAddr, Answer)],
    servers: &[IpAddr],
    addresses: &[IpAddr],
) -> Result<(String, Vec<Change>), HostError> {
    let files = &facts.files;
    let text = files.peek(RESOLV_CONF).unwrap_or_default();
    // resolved moves on only from a silent server, and then stays with the next.
    let is_passed_over =
        |answer: &Answer| *answer == Answer::Silent || (*answer != Answer::Denied && !uses_resolved(files));
    let is_asked_last = site.len() < MOST_SERVERS && !directive(&text, "options").any(|it| it == "rotate");
    if !is_asked_last || !site.iter().all(|(_, answer)| is_passed_over(answer)) {
        let lines: String = addresses.iter().map(|address| format!("{address}\t{name} {MARK}\n")).collect();
        let hosts = FileChange::lines(files, HOSTS, |hosts| lines + hosts)?;
        return Ok((
            format!("listed {name} in {HOSTS}, as {} resolves it", joined(servers, ", ")),
            vec![hosts.into()],
        ));
    }
    let in_order = Vec::from_iter(site.iter().map(|(server, _)| *server).chain(servers.iter().copied()));
    let mut changes = Vec::new();
    if uses_resolved(files) {
        let can_reload = facts.unit("systemd-resolved.service").await?.can_reload;
        // Pods would get a global server before the site's, and only a reload can take it away again.
        if can_reload || site.is_empty() {
            let drop_in = format!("# Written by joinagent.\n[Resolve]\nDNS={}\n", joined(servers, " "));
            changes.push(FileChange::new(RESOLVED_DROP_IN, drop_in, PUBLIC).read_by(Reader::Resolved).into());
        }
        // Before systemd 256, only a link's servers can be changed without a restart.
        let view = facts.network().await?;
        let routed =
            view.links.iter().find(|link| view.default_routes.iter().any(|it| it.link == Some(link.index)));
        let link =
            routed.or_else(|| view.links.iter().find(|it| !it.addresses.is_empty())).filter(|_| !can_reload);
        // networkd forgets them when it is restarted.
        changes.extend(link.filter(|link| network_file(files, link).is_some()).map(|link| {
            let drop_in = format!(
                "# Written by joinagent.\n[Service]\nExecStartPost=-+resolvectl dns {} {}\n",
                link.index,
                joined(&in_order, " ")
            );
            FileChange::new(NETWORKD_DROP_IN, drop_in, PUBLIC).read_by(Reader::Systemd).into()
        }));
        changes.extend(link.map(|link| Change::LinkDns { link: link.clone(), servers: in_order }));
    } else if let Some(drop_in) = for_network_manager(facts, &text, &in_order).await? {
        changes.push(drop_in);
    } else {
        changes.extend(for_other_writers(files, &text, servers)?.map(Change::from));
        changes.push(FileChange::lines(files, RESOLV_CONF, |text| with_servers_last(text, servers))?.into());
    }
    Ok((
        format!("added {} after the machine's own name servers, while those fail", joined(servers, ", ")),
        changes,
    ))
}

/// `None` unless NetworkManager really writes the file, whose header may have outlived that.
async fn for_network_manager(
    facts: &Facts,
    text: &str,
    servers: &[IpAddr],
) -> Result<Option<Change>, HostError> {
    let files = &facts.files;
    if !text.contains("Generated by NetworkManager")
        || facts.unit("NetworkManager.service").await?.is_stopped()
    {
        return Ok(None);
    }
    let settings = ["/etc/NetworkManager/NetworkManager.conf".to_owned()]
        .into_iter()
        .chain(files.list("/etc/NetworkManager/conf.d"));
    let keeps_off = |text: String| {
        text.replace(' ', "").lines().any(|line| matches!(line, "dns=none" | "rc-manager=unmanaged"))
    };
    let searches = joined(&Vec::from_iter(directive(text, "search")), ",");
    let drop_in = format!(
        "# Written by joinagent.\n[global-dns]\nsearches={searches}\n\n[global-dns-domain-*]\nservers={}\n",
        joined(servers, ",")
    );
    let change = Change::from(
        FileChange::new(NETWORK_MANAGER_DROP_IN, drop_in, PUBLIC).read_by(Reader::NetworkManager),
    );
    // One that is in place has had no effect.
    Ok(Some(change)
        .filter(|it| !it.is_in_place(files) && !settings.filter_map(|path| files.peek(&path)).any(keeps_off)))
}

/// Tells whichever program writes the file anew at each lease.
fn for_other_writers(
    files: &FileView,
    text: &str,
    servers: &[IpAddr],
) -> Result<Option<FileChange>, HostError> {
    let tail = |path| FileChange::lines(files, path, |tail| with_servers_last(tail, servers)).map(Some);
    if files.exists("/etc/resolvconf/resolv.conf.d") {
        return tail("/etc/resolvconf/resolv.conf.d/tail");
    }
    if text.contains("Generated by dhcpcd") {
        return tail("/etc/resolv.conf.tail");
    }
    // Without servers in the lease, dhclient keeps those of the file.
    let hook = format!(
        "# Written by joinagent.\n[ -z \"$new_domain_name_servers\" ] || new_domain_name_servers=\"$new_domain_name_servers {}\"\n",
        joined(servers, " ")
    );
    Ok(files
        .exists(DHCLIENT_HOOKS)
        .then(|| FileChange::new(format!("{DHCLIENT_HOOKS}/50-joinagent"), hook, PUBLIC)))
}

fn with_servers_last(text: &str, servers: &[IpAddr]) -> String {
    let absent = Vec::from_iter(servers.iter().copied().filter(|server| !servers_in(text).contains(server)));
    let needs_newline = !absent.is_empty() && !text.is_empty() && !text.ends_with('\n');
    format!("{text}{}{}", if needs_newline { "\n" } else { "" }, server_lines(&absent))
}
