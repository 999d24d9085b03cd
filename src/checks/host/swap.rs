//! Swap is off where the kubelet refuses it, and stays off.

use async_trait::async_trait;

use crate::checks::kubelet_settings::environment_files;
use crate::checks::{Check, Finding, Mode, Observation};
use crate::cluster::Job;
use crate::faults::{Code, Fault};
use crate::host::programs::Program;
use crate::host::systemd::Verb;
use crate::host::{Files, HostError};

const FSTAB: &str = "/etc/fstab";
const ADMIN_UNITS: &str = "/etc/systemd/system";
const GPT_UNITS: &str = "/run/systemd/generator.late";
/// Services that turn swap on themselves.
const SERVICES: [&str; 4] =
    ["zramswap.service", "zram-config.service", "dphys-swapfile.service", "systemd-swap.service"];

pub struct Swap;

struct Area {
    path: String,
    used_kib: u64,
}

fn areas(files: &Files) -> Result<Vec<Area>, HostError> {
    let area = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        Some(Area { path: (*columns.first()?).to_owned(), used_kib: columns.get(3)?.parse().ok()? })
    };
    Ok(files.read("/proc/swaps")?.unwrap_or_default().lines().filter_map(area).collect())
}

fn available_kib(files: &Files) -> u64 {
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
fn links_in(files: &Files, dir: &str) -> Vec<String> {
    let wishes =
        files.list(dir).into_iter().filter(|path| path.ends_with(".wants") || path.ends_with(".requires"));
    wishes.flat_map(|wishes| files.list(&wishes)).filter(|link| link.ends_with(".swap")).collect()
}

fn mask(files: &Files, unit: &str) -> Result<(), HostError> {
    let path = format!("{ADMIN_UNITS}/{unit}");
    if std::fs::read_link(files.entry(&path)).is_ok_and(|target| target.as_os_str() == "/dev/null") {
        return Ok(());
    }
    files.move_aside(std::slice::from_ref(&path), "swap")?;
    files.symlink("/dev/null", &path)
}

async fn make_lasting(job: &Job) -> Result<(), HostError> {
    let (files, systemd) = (&job.host.files, &job.host.systemd);
    files.edit(FSTAB, with_noauto)?;
    files.move_aside(&links_in(files, ADMIN_UNITS), "swap")?;
    for link in
        ["/run/systemd/generator", "/usr/lib/systemd/system"].iter().flat_map(|dir| links_in(files, dir))
    {
        let is_from_fstab = files.peek(&link).is_some_and(|unit| unit.contains("SourcePath=/etc/fstab"));
        if let Some(unit) = link.rsplit('/').next().filter(|_| !is_from_fstab) {
            mask(files, unit)?;
        }
    }
    // The units of discovered partitions are named after device numbers, which change.
    if !links_in(files, GPT_UNITS).is_empty() {
        mask(files, "swap.target")?;
    }
    for service in SERVICES {
        if systemd.unit(service).await?.is_enabled() {
            systemd.ask(Verb::Disable, service).await?;
        }
    }
    systemd.reload().await
}

/// Whether `--fail-swap-on=false` is among the kubelet's flags, wherever they come from.
async fn flag_allows_swap(job: &Job) -> bool {
    let mut sources = Vec::from(environment_files(&job.host.files).map(|(_, text)| text));
    sources.extend(job.host.files.peek("/var/lib/kubelet/kubeadm-flags.env"));
    sources.extend(job.host.systemd.unit(&job.layout.unit).await.unwrap_or_default().environment);
    // Here the flag is only ever named to turn it off.
    let is_passed_on =
        job.agent_setting("nodeRegistration")["kubeletExtraArgs"].to_string().contains("fail-swap-on");
    is_passed_on || sources.iter().any(|text| text.contains("fail-swap-on=false"))
}

#[async_trait(?Send)]
impl Check for Swap {
    async fn observe(&self, job: &Job, mode: Mode) -> Observation {
        let areas = areas(&job.host.files)?;
        if areas.is_empty() {
            return Ok(Vec::new());
        }
        let (kubelet, is_whole) = job.kubelet_config().await;
        if kubelet["failSwapOn"] == false || flag_allows_swap(job).await {
            return Ok(Vec::new());
        }
        let fault = Fault::new(Code::SwapEnabled, "swap is on, and the kubelet refuses to run with it")
            .evidence_lines(areas.iter().map(|area| format!("{} is in use as swap", area.path)));
        // A cluster may use swap on purpose. The server stage says why it cannot be asked yet.
        if !is_whole && mode == Mode::Join && kubelet["failSwapOn"].is_null() {
            return Ok(vec![Finding::warning(
                fault.evidence("it is turned off once the server confirms that this cluster forbids it"),
            )]);
        }
        let (used, available) =
            (areas.iter().map(|area| area.used_kib).sum::<u64>(), available_kib(&job.host.files));
        Ok(vec![match used <= available / 2 {
            true => Finding::fault(fault).repairable(),
            false => Finding::fault(fault.evidence(format!(
                "turning it off could exhaust memory: {used} KiB swapped, {available} KiB available"
            ))),
        }])
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        let files = &job.host.files;
        let paths: Vec<String> = areas(files)?.into_iter().map(|area| area.path).collect();
        // First, because active swap is what shows that work is left.
        make_lasting(job).await?;
        Program::new(files, "swapoff", &["-a"])?.stdout().await?;
        Ok(format!("turned off {}, also for later boots", paths.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checks::testing::{assert_repairs, check};
    use crate::cluster::ServerFacts;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;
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
        let mut job = Job::sample(&scratch, Distribution::Kubeadm, "").knowing(ServerFacts::default());
        assert_repairs("swap", Code::SwapEnabled, &scratch, &mut job).await;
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
        let allowing =
            ServerFacts { kubelet: serde_json::json!({"failSwapOn": false}), ..ServerFacts::default() };
        let by_flag =
            "cluster: {extra_config: {nodeRegistration: {kubeletExtraArgs: {fail-swap-on: false}}}}";
        let (idle, busy) = (swapping(0), swapping(900));
        for (job, faults) in [
            (Job::sample(&idle, Distribution::K3s, ""), 0),
            (Job::sample(&idle, Distribution::Kubeadm, "").knowing(allowing), 0),
            (Job::sample(&idle, Distribution::Kubeadm, ""), 0),
            (Job::sample(&idle, Distribution::Kubeadm, by_flag).knowing(ServerFacts::default()), 0),
            (Job::sample(&busy, Distribution::Kubeadm, "").knowing(ServerFacts::default()), 1),
        ] {
            let report = check("swap", &job, Mode::Join).await;
            assert_eq!((report.faults.len(), report.repairs.len()), (faults, 0));
        }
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
