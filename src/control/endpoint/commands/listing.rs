//! The list of machines, by urgency. Only a line of each is held in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use serde_json::Value;

use super::super::claim::Claim;
use super::super::standing::{Filter, MachineStatus, STATES, Standing};
use super::super::time::roughly;
use super::client::AskError;
use crate::faults::printable;
use crate::output::Output;
use crate::status::ascii_json;

const HEADING: [&str; 6] = ["NODE", "STATE", "STAGE", "HEARD", "MACHINE", "CAUSE"];

struct Row {
    standing: Standing,
    is_named: bool,
    cause: Option<Box<str>>,
    /// Between tabs, which no cell holds.
    cells: Box<str>,
    /// Where its JSON is in the spool.
    place: (u64, usize),
    /// Its place in the endpoint's list, in which a later machine is a newer one.
    position: usize,
}

pub struct Listing {
    filter: Filter,
    state: Option<String>,
    rows: Vec<Row>,
    /// By node name, the position of the last machine with it.
    newest: HashMap<Box<str>, usize>,
    counts: HashMap<String, usize>,
    seen: usize,
    /// For JSON, with its length.
    spool: Option<(File, u64)>,
}

impl Row {
    fn name(&self) -> &str {
        self.cells.split('\t').next().unwrap_or_default()
    }
}

impl Listing {
    pub fn new(filter: Filter, state: Option<String>, is_json: bool) -> io::Result<Listing> {
        let spool = is_json.then(tempfile::tempfile).transpose()?.map(|file| (file, 0));
        Ok(Listing {
            filter,
            state,
            rows: Vec::new(),
            newest: HashMap::new(),
            counts: HashMap::new(),
            seen: 0,
            spool,
        })
    }

    pub fn add(&mut self, report: Value) -> Result<(), AskError> {
        let machine = MachineStatus {
            claim: Claim::of(&report)?.into(),
            unheard_for: Duration::from_secs(report["contact"]["seconds_ago"].as_u64().unwrap_or(0)),
            is_silent: report["contact"]["silent"] == true,
            unchanged_for: Duration::ZERO,
            failing_for: Duration::ZERO,
            successor: None,
        };
        let claim = &machine.claim;
        self.seen += 1;
        self.newest.extend((!claim.node.is_empty()).then(|| (claim.node.as_str().into(), self.seen)));
        if !self.filter.selects(claim) || self.state.as_ref().is_some_and(|it| it != machine.state()) {
            return Ok(());
        }
        *self.counts.entry(machine.state().to_owned()).or_default() += 1;
        let mut place = (0, 0);
        if let Some((file, length)) = &mut self.spool {
            let text = ascii_json(&format!("  {report:#}")).replace('\n', "\n  ");
            file.write_all(text.as_bytes())?;
            (place, *length) = ((*length, text.len()), *length + text.len() as u64);
        }
        let (standing, is_named, cause) =
            (machine.standing(), self.filter.names(claim), claim.cause().map(Into::into));
        self.rows.push(Row {
            standing,
            is_named,
            cause,
            cells: cells(&machine).join("\t").into(),
            place,
            position: self.seen,
        });
        Ok(())
    }

    pub fn print(mut self, out: Output) -> io::Result<()> {
        fn key(row: &Row) -> impl Ord {
            (!row.is_named, row.standing, &row.cause, row.name().len(), row.name(), row.position)
        }
        self.rows.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
        let Some((file, _)) = &self.spool else {
            self.print_table(out);
            return Ok(());
        };
        for (index, &Row { place: (start, length), .. }) in self.rows.iter().enumerate() {
            let mut text = vec![0; length];
            file.read_exact_at(&mut text, start)?;
            out.print(&format!("{}\n{}", if index == 0 { "[" } else { "," }, String::from_utf8_lossy(&text)));
        }
        out.print(if self.rows.is_empty() { "[]\n" } else { "\n]\n" });
        Ok(())
    }

    fn print_table(&self, out: Output) {
        if self.rows.is_empty() {
            return out.print(if self.seen == 0 {
                "no machine has reported yet\n"
            } else {
                "no machine matches\n"
            });
        }
        let mut widths = HEADING.map(str::len);
        for row in &self.rows {
            widths
                .iter_mut()
                .zip(row.cells.split('\t'))
                .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let print = |cells: &str, ink: u8| {
            let mut cells =
                Vec::from_iter(cells.split('\t').zip(widths).map(|(cell, width)| format!("{cell:width$}")));
            if out.palette.colour {
                cells[1] = format!("\x1b[{ink}m{}\x1b[0m", cells[1]);
            }
            out.print(&format!("{}\n", cells.join("  ").trim_end()));
        };
        print(&HEADING.join("\t"), 0);
        for row in &self.rows {
            let ink = match row.standing {
                Standing::Failing => 31,
                Standing::Isolated | Standing::Retrying => 33,
                Standing::Joining => 36,
                Standing::Ready => 32,
                Standing::Silent | Standing::Idle => 2,
            };
            let is_replaced = self.newest.get(row.name()).is_some_and(|&newest| newest > row.position);
            print(
                &format!(
                    "{}{}",
                    row.cells,
                    if is_replaced { " (a newer machine has this name)" } else { "" }
                ),
                ink,
            );
        }
        let counts = STATES
            .iter()
            .chain(&["silent"])
            .filter_map(|state| Some(format!(", {} {state}", self.counts.get(*state)?)));
        let all =
            if self.rows.len() == self.seen { "in all".to_owned() } else { format!("of {}", self.seen) };
        out.print(&format!("\n{} {all}{}\n", self.rows.len(), String::from_iter(counts)));
    }
}

fn cells(MachineStatus { claim, unheard_for, is_silent, .. }: &MachineStatus) -> [String; 6] {
    let cause = claim.cause().map(|code| format!("{code}: {}", claim.headline));
    let cause = cause
        .or((claim.pod_network == "broken").then(|| claim.headline.clone()))
        .map(|it| printable(&it, 160));
    let warnings =
        (!claim.warning_codes.is_empty()).then(|| format!("warnings: {}", claim.warning_codes.join(", ")));
    let cause = Vec::from_iter(cause.into_iter().chain(warnings)).join("; ");
    let heard = format!("{} ago{}", roughly(*unheard_for), if *is_silent { " (silent)" } else { "" });
    let cells = [
        (&claim.node, 253),
        (&claim.state, 12),
        (&claim.stage, 12),
        (&heard, 30),
        (&claim.machine, 128),
        (&cause, 400),
    ];
    cells.map(|(text, most)| if text.is_empty() { "-".to_owned() } else { printable(text, most) })
}
