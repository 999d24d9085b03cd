//! A snapshot on one screen: stages with times, then the fault, its evidence and its cure.

use super::{Snapshot, StageOutcome, StageRecord, State};
use crate::faults::Fault;

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 12;

#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
}

#[derive(Clone, Copy)]
enum Ink {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Palette {
    fn paint(self, ink: Ink, text: impl std::fmt::Display) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text.to_string() }
    }
}

/// `age` is the seconds since the snapshot was written, which the current stage has run on for.
pub fn screen(snapshot: &Snapshot, age: f64, palette: Palette) -> String {
    let (ink, meaning) = match snapshot.state {
        State::Ready if !snapshot.broken_pod_network().is_empty() => {
            (Ink::Yellow, format!("joined and Ready{}", snapshot.broken_pod_network()))
        }
        State::Ready => (Ink::Green, "joined and Ready".to_owned()),
        State::Running => (Ink::Cyan, format!("in the {} stage", snapshot.stage)),
        State::Waiting => (Ink::Yellow, format!("retrying the {} stage", snapshot.stage)),
        State::Failed => {
            (Ink::Red, format!("stuck in the {} stage; it goes on by itself once cured", snapshot.stage))
        }
        State::Degraded => (Ink::Red, "joined, but not healthy".to_owned()),
        State::Idle => (Ink::Dim, snapshot.detail.clone().unwrap_or_default()),
    };
    let node = palette.paint(Ink::Bold, snapshot.node.as_deref().unwrap_or("this machine"));
    let distribution = snapshot.distribution.map(|name| format!(" ({name})")).unwrap_or_default();
    let mut out = format!("{node}{distribution}: {}, {meaning}\n", palette.paint(ink, snapshot.state));
    if snapshot.state != State::Idle {
        out += "\n";
        let shown = snapshot.stages.iter().filter(|record| record.outcome != StageOutcome::Pending);
        shown.for_each(|record| out += &stage_row(snapshot, record, age, palette));
        let pending = snapshot.stages.iter().filter(|record| record.outcome == StageOutcome::Pending);
        let pending: Vec<&str> = pending.map(|record| record.name.name()).collect();
        if !pending.is_empty() {
            out += &format!("{}\n", palette.paint(Ink::Dim, format!("  to come:  {}", pending.join(", "))));
        }
    }
    if !snapshot.repairs.is_empty() || !snapshot.setup.is_empty() || snapshot.pod_network.is_some() {
        out += "\n";
    }
    if let Some(tested) = &snapshot.pod_network {
        out += &labelled(&palette.paint(Ink::Dim, "pod network "), &tested.to_string());
    }
    if !snapshot.setup.is_empty() {
        out += &labelled(&palette.paint(Ink::Dim, "set up      "), &snapshot.setup.join("; "));
    }
    for repair in &snapshot.repairs {
        out += &labelled(&palette.paint(Ink::Green, "repaired    "), &repair.to_string());
    }
    let warnings = snapshot.warnings.iter().map(|warning| (warning, true));
    for (fault, is_warning) in warnings.chain(snapshot.faults.iter().map(|fault| (fault, false))) {
        out += &format!("\n{}", fault_block(fault, is_warning, palette));
    }
    out
}

fn stage_row(snapshot: &Snapshot, record: &StageRecord, age: f64, palette: Palette) -> String {
    let (ink, word) = match record.outcome {
        StageOutcome::Done => (Ink::Green, "done"),
        StageOutcome::Running => (Ink::Cyan, "running"),
        StageOutcome::Failed if snapshot.state == State::Waiting => (Ink::Yellow, "retrying"),
        StageOutcome::Failed => (Ink::Red, "failed"),
        StageOutcome::Skipped | StageOutcome::Pending => {
            return format!("  {:<10}{}\n", record.name, palette.paint(Ink::Dim, "skipped"));
        }
    };
    let is_current = record.outcome != StageOutcome::Done;
    let seconds = record.seconds + if is_current { age } else { 0.0 };
    let attempts = (record.attempts > 1).then(|| format!("{} attempts", record.attempts));
    let notes: Vec<String> =
        attempts.into_iter().chain(snapshot.detail.clone().filter(|_| is_current)).collect();
    let word = palette.paint(ink, format!("{word:<9}"));
    format!(
        "{}\n",
        format!("  {:<10}{word}{:>8}  {}", record.name, duration(seconds), notes.join(", ")).trim_end()
    )
}

fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..100 => format!("{seconds:.1} s"),
        whole @ 100..6000 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

pub fn fault_block(fault: &Fault, is_warning: bool, palette: Palette) -> String {
    let (ink, label) = if is_warning { (Ink::Yellow, "warning     ") } else { (Ink::Red, "fault       ") };
    let since = fault
        .since
        .as_ref()
        .map(|since| palette.paint(Ink::Dim, format!("  since {since}")))
        .unwrap_or_default();
    let mut out = format!("{}{}{since}\n", palette.paint(ink, label), palette.paint(Ink::Bold, fault.code));
    out += &labelled("            ", &fault.summary);
    for (index, line) in fault.evidence.iter().enumerate() {
        out += &labelled(
            &palette.paint(Ink::Dim, if index == 0 { "  evidence  " } else { "            " }),
            line,
        );
    }
    out += &labelled(&palette.paint(Ink::Dim, "  remedy    "), fault.prose());
    // Each command gets a line of its own, unbroken, so that it can be copied.
    let line = |command| format!("{:LABEL_WIDTH$}  {}\n", "", palette.paint(Ink::Bold, command));
    out + &fault.commands.iter().map(line).collect::<String>()
}

/// `text` after `label`, wrapped at spaces under itself.
fn labelled(label: &str, text: &str) -> String {
    let (mut out, mut column) = (label.to_owned(), LABEL_WIDTH);
    // A quoted command stays on one line, so that it can be copied.
    let mut is_quoted = false;
    let is_gap = |c| {
        is_quoted ^= c == '`';
        c == ' ' && !is_quoted
    };
    for word in text.split(is_gap) {
        let length = word.chars().count();
        if column > LABEL_WIDTH && column + 1 + length > WIDTH {
            out += &format!("\n{:LABEL_WIDTH$}", "");
            column = LABEL_WIDTH;
        } else if column > LABEL_WIDTH {
            out.push(' ');
            column += 1;
        }
        out += word;
        column += length;
    }
    out + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::{Code, Stage};
    use crate::status::{Draft, Repair};

    fn failing() -> Snapshot {
        let fault = Fault::new(Code::TokenRejected, "the token has expired")
            .evidence("cluster-info has no signature for it")
            .remedy("Make a new one on a server")
            .command("kubeadm token create");
        let mut draft = Draft::sample(State::Failed, Stage::Server, vec![fault]);
        draft.stages[4].attempts = 3;
        draft.repairs.push(Repair::new(Code::SwapEnabled, "turned off /swapfile"));
        draft.into()
    }

    #[test]
    fn a_failure_fits_one_screen_and_ends_on_the_cure() {
        insta::assert_snapshot!(screen(&failing(), 130.0, Palette { colour: false }), @r"
        worker-1 (kubeadm): failed, stuck in the server stage; it goes on by itself once cured

          config    done        0.4 s
          network   done        0.4 s
          identity  done        0.4 s
          host      done        0.4 s
          server    failed     2m 10s  3 attempts
          to come:  install, runtime, join, ready, finish

        repaired    swap-enabled: turned off /swapfile

        fault       token-rejected
                    the token has expired
          evidence  cluster-info has no signature for it
          remedy    Make a new one on a server:
                      kubeadm token create
        ");
    }

    #[test]
    fn colour_is_the_palettes_choice() {
        assert!(screen(&failing(), 0.0, Palette { colour: true }).contains("\x1b[31mfailed"));
    }
}
