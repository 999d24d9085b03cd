//! `vm-tests/bench`: figures, not verdicts. `docs/design/performance.md` has the method.

mod arms;
mod boot;
mod faults;
mod footprint;
mod rechecks;

use std::fmt;
use std::path::{Path, PathBuf};

use crate::process::{fresh_folder, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::scenarios::Scenario;
use crate::{Lab, Result, Vm};

pub const ALL: &[Scenario] = &[
    Scenario::new("boot", boot::against_floor),
    Scenario::new("boot-unsealed", boot::unsealed_against_floor),
    Scenario::new("boot-cloud-init", boot::against_script),
    Scenario::new("causes", faults::with_agent),
    Scenario::new("waits", faults::waits),
    Scenario::new("retries", faults::retries),
    Scenario::new("footprint", footprint::run),
    Scenario::new("rechecks", rechecks::run),
];

fn count_from(variable: &str, default: usize) -> usize {
    std::env::var(variable).ok().and_then(|count| count.parse().ok()).unwrap_or(default).max(1)
}

fn keep_journal(lab: &Lab, vm: &Vm) -> Result<String> {
    let journal = vm.run("journalctl --boot --output short-monotonic")?;
    write(&lab.artefacts.join(format!("{}.journal", vm.name())), &journal).map(|()| journal)
}

/// Seconds since the kernel's start, of each line that has `sign`.
fn times_of(sign: &str, journal: &str) -> impl Iterator<Item = f64> {
    let lines = journal.lines().filter(move |line| line.contains(sign));
    lines.filter_map(|line| line.strip_prefix('[')?.split_once(']')?.0.trim().parse().ok())
}

/// A scratch root for the agent on the host. Its path is short enough for a socket's.
fn short_root() -> Result<PathBuf> {
    let root = Path::new(RUNTIME_FOLDER).join("root");
    fresh_folder(&root).map(|()| root)
}

#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn add(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|&other| other < sample), sample);
    }

    fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    /// For ratios: their geometric mean, with its 95% confidence interval by Student's t.
    fn interval(&self) -> String {
        const T: [f64; 15] =
            [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13];
        let (count, logs) = (self.0.len() as f64, self.0.iter().map(|it| it.ln()));
        let mean = logs.clone().sum::<f64>() / count;
        let error = (logs.map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
        let margin = T[self.0.len().saturating_sub(2).min(T.len() - 1)] * error;
        format!(
            "{:.2}, with 95% confidence {:.2} to {:.2}",
            mean.exp(),
            (mean - margin).exp(),
            (mean + margin).exp()
        )
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, median, places) = (self.0.len(), self.median(), f.precision().unwrap_or(1));
        let (least, most) = (self.0[0], self.0[count - 1]);
        write!(f, "median {median:.places$}, from {least:.places$} to {most:.places$}, in {count} runs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_in_any_order_give_median_and_spread() {
        let mut samples = Samples::default();
        [9.0, 1.0, 4.0].into_iter().for_each(|sample| samples.add(sample));
        assert_eq!(samples.to_string(), "median 4.0, from 1.0 to 9.0, in 3 runs");
        samples.add(2.0);
        assert_eq!(samples.median(), 3.0);
    }

    #[test]
    fn the_interval_of_ratios_is_symmetric_in_their_logarithms() {
        assert_eq!(Samples(vec![0.5, 1.0, 1.0, 2.0]).interval(), "1.00, with 95% confidence 0.41 to 2.46");
    }
}
