//! The node's ports are free. Whoever holds one is named, and left alone.

use crate::checks::prelude::*;

const LISTENING: &str = "0A";
/// The node becomes Ready without these.
const AUXILIARY: [u16; 2] = [10010, 10256];

/// Each listening port, with its socket as `/proc/PID/fd` shows it.
fn listeners(files: &FileView) -> Vec<(u16, String)> {
    let listener = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let port = u16::from_str_radix(columns.get(1)?.rsplit(':').next()?, 16).ok()?;
        (*columns.get(3)? == LISTENING).then_some((port, format!("socket:[{}]", columns.get(9)?)))
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| files.peek(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(listener).collect()
}

/// The directory in `/proc` of a process that has the socket.
fn owner(files: &FileView, socket: &str) -> Option<String> {
    let has_it = |process: &String| {
        let descriptors =
            std::fs::read_dir(files.locate(&format!("{process}/fd"))).into_iter().flatten().flatten();
        descriptors
            .filter_map(|it| std::fs::read_link(it.path()).ok())
            .any(|target| target.as_os_str() == socket)
    };
    files.list("/proc").into_iter().filter(|path| path.ends_with(|c: char| c.is_ascii_digit())).find(has_it)
}

pub async fn observe(facts: &Facts) -> Observation {
    let (files, unit) = (&facts.files, &facts.layout.unit);
    // A node that runs has its ports, and finding their owners takes a walk through /proc.
    if facts.lifecycle.has_registered() && facts.unit(unit).await.is_ok_and(|unit| unit.is_active()) {
        return Ok(Vec::new());
    }
    let mut taken = listeners(files);
    taken.retain(|(port, _)| facts.layout.ports.contains(port));
    taken.sort();
    taken.dedup_by_key(|(port, _)| *port);
    let judge = |(port, socket): (u16, String)| {
        let fault =
            |holder: &str| fault!(Code::PortInUse, "{holder} listens on port {port}, which the node needs");
        let Some(process) = owner(files, &socket) else {
            return Some(Finding::warning(fault("some program")));
        };
        let cgroup = files.peek(&format!("{process}/cgroup")).unwrap_or_default();
        let group = cgroup.lines().last().and_then(|line| line.rsplit('/').next()).unwrap_or_default();
        let mut fault = fault(&files.peek(&format!("{process}/comm"))?)
            .evidence(format!("it is process {} in {group}", process.trim_start_matches("/proc/")));
        if group.ends_with(".service") {
            fault = fault
                .remedy("If it is not needed on a worker")
                .command(format!("systemctl disable --now {group}"));
        }
        let is_the_nodes_own = cgroup.contains(&format!("/{unit}")) || cgroup.contains("kubepods");
        (!is_the_nodes_own).then(|| Finding::fault(fault).blocking_if(!AUXILIARY.contains(&port)))
    };
    Ok(taken.into_iter().filter_map(judge).collect())
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_stranger_is_named_and_the_nodes_own_unit_is_not() {
        let scratch = Scratch::new();
        let facts = scratch.facts(K3s, "");
        scratch.write(
            "/proc/net/tcp6",
            "sl local remote st\n0: 00000000:280A 00000000:0000 0A 0:0 0:0 0 0 0 777 1\n",
        );
        scratch.host.files.symlink("socket:[777]", "/proc/42/fd/3").unwrap();
        scratch.write("/proc/42/comm", "kubelite\n");
        scratch.write("/proc/42/cgroup", "0::/system.slice/microk8s.service\n");
        let fault = &check("ports", &facts).await.faults[0];
        assert_eq!(
            (fault.code, fault.summary.as_str()),
            (Code::PortInUse, "kubelite listens on port 10250, which the node needs")
        );
        assert!(fault.remedy.ends_with("systemctl disable --now microk8s.service"));
        scratch.write("/proc/42/cgroup", "0::/system.slice/k3s-agent.service\n");
        assert_eq!(seen("ports", &facts).await, (vec![], vec![]));
    }
}
