//! Swap is off where the kubelet refuses it, and stays off.

use std::collections::BTreeSet;

use crate::changes::is_masked;
use crate::checks::prelude::*;
use crate::distro::environment_files;

const FSTAB: &str = "/etc/fstab";
const ADMIN_UNITS: &str = "/etc/systemd/system";
const GPT_UNITS: &str = "/run/systemd/generator.late";
/// Services that turn swap on themselves.
const SERVICES: [&str; 4] =
    ["zramswap.service", "zram-config.service", "dphys-swapfile.service", "systemd-swap.service"];

struct Area {
    path: String,
    used_kib: u64,
}

fn areas(files: &FileView) -> Result<Vec<Area>, HostError> {
    let area = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        Some(Area { path: columns.first()?.replace("\\040", " "), used_kib: columns.get(3)?.parse().ok()? })
    };
    Ok(files.read("/proc/swaps")?.unwrap_or_default().lines().filter_map(area).collect())
}

fn available_kib(files: &FileView) -> u64 {
    let text = files.peek("/proc/meminfo").unwrap_or_default();
    text.lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

/// `noauto` rather than a comment: with no swap line left, systemd would look for swap partitions.
fn with_noauto(fstab: &str) -> String {
    let edit = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if fields.get(2) != Some(&"swap") || line.trim_start().starts_with('#') {
            return line.to_owned();
        }
        let end = fields
            .iter()
            .take(4)
            .fold(0, |from, field| from + line[from..].find(field).unwrap_or(0) + field.len());
        // Of `auto` and `noauto`, the last wins.
        let addition = match fields.get(3).map(|options| options.split(',').rfind(|it| it.ends_with("auto")))
        {
            Some(Some("noauto")) => "",
            Some(_) => ",noauto",
            None => " noauto",
        };
        format!("{}{addition}{}", &line[..end], &line[end..])
    };
    fstab.split_inclusive('\n').map(edit).collect()
}

/// The links by which targets pull in swap units.
fn links_in(files: &FileView, dir: &str) -> Vec<String> {
    let wishes =
        files.list(dir).into_iter().filter(|path| path.ends_with(".wants") || path.ends_with(".requires"));
    wishes.flat_map(|wishes| files.list(&wishes)).filter(|link| link.ends_with(".swap")).collect()
}

/// The changes that keep swap off at later boots.
async fn disarm(facts: &Facts) -> Result<Vec<Change>, HostError> {
    let files = &facts.files;
    let is_from_fstab =
        |link: &String| files.peek(link).is_some_and(|unit| unit.contains("SourcePath=/etc/fstab"));
    let links = ["/run/systemd/generator", "/usr/lib/systemd/system"]
        .into_iter()
        .flat_map(|dir| links_in(files, dir));
    let mut units = Vec::from_iter(
        links.filter(|it| !is_from_fstab(it)).filter_map(|it| Some(it.rsplit_once('/')?.1.to_owned())),
    );
    // The units of discovered partitions are named after device numbers, which change.
    units.extend((!links_in(files, GPT_UNITS).is_empty()).then(|| "swap.target".to_owned()));
    let masks: BTreeSet<String> =
        units.iter().map(|unit| format!("{ADMIN_UNITS}/{unit}")).filter(|it| !is_masked(files, it)).collect();
    let in_the_way = Vec::from_iter(links_in(files, ADMIN_UNITS).into_iter().chain(masks.clone()));
    let fstab = FileChange::lines(files, FSTAB, with_noauto)?.read_by(Reader::Systemd);
    let mut changes = Vec::from_iter(files.exists(FSTAB).then(|| fstab.into()));
    changes.extend(Change::set_aside(files, &in_the_way, "swap").1);
    changes.extend(masks.into_iter().map(Change::Mask));
    for unit in SERVICES {
        if facts.unit(unit).await?.is_enabled() {
            changes.push(Change::Disable { unit: unit.to_owned(), reloads: true });
        }
    }
    Ok(changes)
}

/// `None` while that is not known. A cluster may use swap on purpose.
async fn is_forbidden(facts: &Facts) -> Option<bool> {
    Some(!flag_allows_swap(facts).await && facts.kubelet_setting("failSwapOn").await? != false)
}

/// Whether `--fail-swap-on=false` is among the kubelet's flags, wherever they come from.
async fn flag_allows_swap(facts: &Facts) -> bool {
    let mut sources = Vec::from(environment_files(&facts.files).map(|(_, text)| text));
    sources.extend(facts.files.peek("/var/lib/kubelet/kubeadm-flags.env"));
    sources.extend(facts.unit(&facts.layout.unit).await.unwrap_or_default().environment);
    // Here the flag is only ever named to turn it off.
    let is_passed_on =
        facts.agent_setting("nodeRegistration")["kubeletExtraArgs"].to_string().contains("fail-swap-on");
    is_passed_on || sources.iter().any(|text| text.contains("fail-swap-on=false"))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    Some(json!(is_forbidden(facts).await?))
}

pub async fn observe(facts: &Facts) -> Observation {
    let areas = areas(&facts.files)?;
    if areas.is_empty() {
        return Ok(Vec::new());
    }

    let fault = Fault::new(Code::SwapEnabled, "swap is on, and the kubelet refuses to run with it")
        .evidence_lines(areas.iter().map(|area| format!("{} is in use as swap", area.path)));
    match is_forbidden(facts).await {
        Some(true) => {}
        Some(false) => return Ok(Vec::new()),
        None => {
            let outlook = "it is turned off once the server confirms that this cluster forbids it";
            return Finding::warning(fault.evidence(outlook)).undecided(UNKNOWN_KUBELET).into();
        }
    }
    let paths = Vec::from_iter(areas.iter().map(|area| area.path.clone()));
    let summary = format!("turned off {}, also for later boots", paths.join(", "));
    let changes = disarm(facts).await?.into_iter().chain(paths.into_iter().map(Change::SwapOff)).collect();
    let (used, available) =
        (areas.iter().map(|area| area.used_kib).sum::<u64>(), available_kib(&facts.files));
    Ok(vec![match used <= available / 2 {
        true => Finding::fault(fault).repaired_by(summary, changes),
        false => Finding::fault(fault.evidence(format!(
            "turning it off could exhaust memory: {used} KiB swapped, {available} KiB available"
        ))),
    }])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checks::testing::*;
    use crate::properties::{file_of, lines_but};

    fn swapping(used_kib: u64) -> Scratch {
        let scratch = Scratch::new();
        scratch.write(
            "/proc/swaps",
            &format!("Filename Type Size Used Priority\n/swapfile file 999999 {used_kib} -2\n"),
        );
        scratch.write("/proc/meminfo", "MemAvailable:  1000 kB\n");
        scratch.program("swapoff", ": > proc/swaps");
        scratch
    }

    #[tokio::test]
    async fn every_source_is_disarmed() {
        let scratch = swapping(0);
        scratch.write(FSTAB, "/dev/vda / ext4 defaults 0 1\n/swapfile\tnone\tswap\tsw\t0 0\n");
        scratch.write("/run/systemd/generator/swap.target.requires/swapfile.swap", "SourcePath=/etc/fstab");
        scratch.write("/run/systemd/generator/swap.target.wants/dev-zram0.swap", "");
        scratch.write("/run/systemd/generator.late/swap.target.wants/dev-vda2.swap", "");
        scratch.write("/etc/systemd/system/multi-user.target.wants/extra.swap", "");
        scratch.unit("zramswap.service", "active", "enabled");
        let mut facts = scratch.facts(Kubeadm, "").knowing(ServerFacts::sample());
        assert_repairs("swap", Code::SwapEnabled, &scratch, &mut facts).await;
        assert_eq!(
            scratch.read(FSTAB),
            "/dev/vda / ext4 defaults 0 1\n/swapfile\tnone\tswap\tsw,noauto\t0 0\n"
        );
        let units = ["dev-zram0.swap", "multi-user.target.wants", "swap.target"]
            .map(|name| format!("{ADMIN_UNITS}/{name}"));
        assert_eq!(scratch.host.files.list(ADMIN_UNITS), units);
        assert!(links_in(&scratch.host.files, ADMIN_UNITS).is_empty());
        assert_eq!(scratch.requests(), ["Disable zramswap.service", "reload"]);
    }

    #[tokio::test]
    async fn swap_stays_where_it_is_allowed_may_be_allowed_or_is_needed() {
        let allowing = ServerFacts { kubelet: Some(json!({"failSwapOn": false})), ..ServerFacts::default() };
        let by_flag =
            "cluster: {extra_config: {nodeRegistration: {kubeletExtraArgs: {fail-swap-on: false}}}}";
        let (idle, busy) = (swapping(0), swapping(900));
        for (facts, faults) in [
            (idle.facts(K3s, ""), 0),
            (idle.facts(Kubeadm, "").knowing(allowing), 0),
            (idle.facts(Kubeadm, ""), 0),
            (idle.facts(Kubeadm, by_flag).knowing(ServerFacts::sample()), 0),
            (busy.facts(Kubeadm, "").knowing(ServerFacts::sample()), 1),
        ] {
            let report = check("swap", &facts).await;
            assert_eq!((report.faults.len(), report.repairs.len()), (faults, 0));
        }
    }

    #[tokio::test]
    async fn doctor_leaves_swap_alone_while_the_clusters_settings_are_not_known() {
        let scratch = swapping(0);
        let sample = || scratch.facts(Kubeadm, "");
        for facts in [
            sample().failing(Fault::new(Code::ServerUnreachable, "")),
            sample().knowing(ServerFacts::default()),
        ] {
            let report = doctor("swap", &facts, true).await;
            assert_eq!((report.repairs.len(), report.undecided.len()), (0, 1));
        }
    }

    #[tokio::test]
    async fn a_kubelet_drop_in_has_the_last_word() {
        let scratch = swapping(0);
        scratch.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--config-dir /etc/kubelet.d\"\n");
        scratch.write("/etc/kubelet.d/10-swap.conf", "failSwapOn: false\n");
        scratch.write("/etc/kubelet.d/20-ignored.yaml", "failSwapOn: true\n");
        let facts =
            scratch.facts(Kubeadm, "node: {kubelet: {failSwapOn: true}}").knowing(ServerFacts::sample());
        assert_eq!(seen("swap", &facts).await, (vec![], vec![]));
    }

    #[test]
    fn only_swap_lines_change_and_only_once() {
        let fstab =
            "# a swap swap sw\nswap swap swap\r\nUUID=1 none swap noauto,auto 0 0\nx /swap ext4 defaults";
        let edited = "# a swap swap sw\nswap swap swap noauto\r\nUUID=1 none swap noauto,auto,noauto 0 0\nx /swap ext4 defaults";
        assert_eq!((with_noauto(fstab).as_str(), with_noauto(edited).as_str()), (edited, edited));
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn the_edit_of_fstab_disarms_swap_once_and_touches_nothing_else(
            fstab in file_of(" ?(/swap|swap|UUID=1)[ \t]{1,2}(none|swap|/)[ \t](swap|ext4)( (sw|noauto|noauto,auto|x-noauto)( 0 0)?)?"),
        ) {
            let is_swap = |line: &str| !line.starts_with('#') && line.split_whitespace().nth(2) == Some("swap");
            let edited = with_noauto(&fstab);
            prop_assert_eq!(&with_noauto(&edited), &edited);
            prop_assert_eq!(lines_but(&edited, is_swap), lines_but(&fstab, is_swap));
            for (old, new) in fstab.lines().zip(edited.lines()).filter(|(old, _)| is_swap(old)) {
                let mut options = new.split_whitespace().nth(3).unwrap().split(',');
                prop_assert_eq!(options.rfind(|it| matches!(*it, "auto" | "noauto")), Some("noauto"));
                let without = |line: &str| line.replace(",noauto", "").replace(" noauto", "");
                prop_assert_eq!(without(old), without(new));
            }
        }
    }
}
