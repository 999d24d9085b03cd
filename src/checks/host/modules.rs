//! The kernel has the modules that containers and pod networks need.

use crate::checks::prelude::*;
use crate::host::packages;

const PERSISTED: &str = "/etc/modules-load.d/joinagent.conf";
/// k3s and RKE2 load these themselves; under kubeadm nothing does.
const PRELOADED: [&str; 2] = ["overlay", "br_netfilter"];

struct Kernel<'a> {
    files: &'a FileView,
    release: String,
    /// `modules.dep` and `modules.builtin`; `None` where the kernel came without them.
    index: Option<String>,
}

impl Kernel<'_> {
    fn of(files: &FileView) -> Option<Kernel<'_>> {
        let release = files.peek("/proc/sys/kernel/osrelease")?;
        let read = |name: &str| files.peek(&format!("/lib/modules/{release}/modules.{name}"));
        let index = read("dep").map(|dep| dep + "\n" + &read("builtin").unwrap_or_default());
        Some(Kernel { files, release, index })
    }

    /// Built-in modules without parameters leave no trace in /sys/module.
    fn is_loaded(&self, module: &str) -> bool {
        self.files.exists(&format!("/sys/module/{module}"))
            || (module == "br_netfilter" && self.files.exists("/proc/sys/net/bridge"))
            || (module == "overlay"
                && self.files.peek("/proc/filesystems").is_some_and(|it| it.contains("overlay")))
    }

    fn offers(&self, module: &str) -> bool {
        self.index.as_ref().is_some_and(|index| index.contains(&format!("/{module}.ko")))
    }

    fn to_load(&self) -> Vec<&'static str> {
        PRELOADED.into_iter().filter(|module| self.offers(module) && !self.is_loaded(module)).collect()
    }

    fn to_persist(&self) -> bool {
        let lists =
            ["/etc/modules-load.d", "/usr/lib/modules-load.d"].iter().flat_map(|dir| self.files.list(dir));
        let listed: Vec<String> = lists.filter_map(|path| self.files.peek(&path)).collect();
        PRELOADED.iter().any(|module| {
            self.offers(module) && !listed.iter().any(|list| list.lines().any(|line| line.trim() == *module))
        })
    }
}

pub async fn observe(facts: &Facts) -> Observation {
    // The index is large, and the guard asks every minute.
    let unindexed = Kernel { files: &facts.files, release: String::new(), index: None };
    if facts.lifecycle.is_member() && PRELOADED.iter().all(|it| unindexed.is_loaded(it)) {
        return Ok(Vec::new());
    }
    let kernel = Kernel::of(&facts.files).ok_or(Trouble::Skipped("the kernel does not tell its release"))?;
    let tunnel = if !facts.features.embeds_pod_network || facts.lifecycle.has_registered() {
        None
    } else {
        facts.server().await.ok().and_then(|told| told.tunnel_module)
    };
    let mut findings = Vec::new();
    for module in PRELOADED
        .into_iter()
        .chain(["nf_conntrack"])
        .chain(tunnel)
        .filter(|it| !kernel.is_loaded(it) && !kernel.offers(it))
    {
        let release = &kernel.release;
        let fault =
            fault!(Code::KernelModuleMissing, "the running kernel, {release}, has no module {module}")
                .evidence_lines(kernel.index.is_none().then(|| {
                    format!("/lib/modules/{release} is missing, as after an upgrade without a reboot")
                }))
                .remedy("Reboot if the kernel was upgraded, or install its modules")
                .commands(packages::modules_command(&facts.files, release));
        // Other snapshotters and pod networks do without the rest, and a missing index proves nothing.
        findings.push(Finding::fault(fault).blocking_if(Some(module) == tunnel && kernel.index.is_some()));
    }
    let to_load = kernel.to_load();
    let unloaded = |summary: String| {
        Fault::new(Code::KernelModuleMissing, summary)
            .remedy("Load them, and list them in /etc/modules-load.d")
            .command("modprobe -a overlay br_netfilter")
    };
    if !facts.features.prepares_kernel && (!to_load.is_empty() || kernel.to_persist()) {
        let offered: Vec<&str> = PRELOADED.into_iter().filter(|module| kernel.offers(module)).collect();
        let list =
            FileChange::new(PERSISTED, format!("# Written by joinagent.\n{}\n", offered.join("\n")), PUBLIC);
        let changes =
            [list.into()].into_iter().chain(to_load.iter().map(|it| Change::LoadModule(it.to_string())));
        let finding = Finding::fault(unloaded(format!("not loaded: {}", to_load.join(", "))))
            .blocking_if(!facts.lifecycle.has_registered())
            .quiet_if(to_load.is_empty())
            .set_up_by(format!("loaded {}, also for later boots", offered.join(", ")), changes.collect());
        findings.push(finding.setup_if(!facts.lifecycle.is_member()));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    fn stock_kernel() -> Scratch {
        let scratch = Scratch::new();
        scratch.write("/proc/sys/kernel/osrelease", "6.1.0\n");
        scratch.write("/lib/modules/6.1.0/modules.dep", "fs/overlay.ko.xz:\nnet/br_netfilter.ko.xz:\n");
        scratch.write("/lib/modules/6.1.0/modules.builtin", "net/nf_conntrack.ko\n");
        scratch.program("modprobe", "for name; do mkdir -p sys/module/$name; done");
        scratch
    }

    #[tokio::test]
    async fn modules_are_loaded_and_listed() {
        let scratch = stock_kernel();
        assert_repairs("modules", Code::KernelModuleMissing, &scratch, &mut scratch.facts(Kubeadm, "")).await;
        assert!(scratch.read(PERSISTED).ends_with("\noverlay\nbr_netfilter\n"));
    }

    #[tokio::test]
    async fn k3s_needs_only_its_tunnel_to_exist() {
        for (tunnel_module, faults) in [(None, vec![]), (Some("vxlan"), vec![Code::KernelModuleMissing])] {
            let scratch = stock_kernel();
            let facts =
                scratch.facts(K3s, "").knowing(ServerFacts { tunnel_module, ..ServerFacts::default() });
            assert_eq!(seen("modules", &facts).await, (faults, vec![]));
        }
    }

    #[tokio::test]
    async fn the_package_of_the_modules_is_this_systems() {
        for (release, expected) in [
            (
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"",
                &["dnf install -y kernel-modules-extra-6.1.0"][..],
            ),
            ("ID=ubuntu\nID_LIKE=debian", &["apt-get install -y linux-modules-extra-6.1.0"]),
            ("ID=debian", &["apt-get install -y --reinstall linux-image-6.1.0"]),
            ("ID=flatcar\nID_LIKE=coreos", &[]),
        ] {
            let scratch = stock_kernel();
            scratch.write("/etc/os-release", release);
            scratch.write("/lib/modules/6.1.0/modules.dep", "fs/overlay.ko.xz:\n");
            assert_eq!(check("modules", &scratch.facts(K3s, "")).await.warnings[0].commands, expected);
        }
    }
}
