//! The fleet as a whole: the counts, and the groups of machines.

use std::collections::HashMap;

use maud::{Markup, html};
use serde_json::Value;

use super::super::fleet::{MachineStatus, STATES, Standing};

use super::activity;
use super::panel::{row, tone};
use super::view::{Group, ROWS_PER_PAGE, View, is_in_state};
use crate::control::membership::activity::Recent;
use crate::faults::Code;

pub struct Overview {
    pub view: View,
    pub fleet: Vec<MachineStatus>,
    /// The whole latest report of each machine whose panel is open.
    pub reports: HashMap<String, Value>,
    pub is_full: bool,
    pub recent: Recent,
}

fn machines(count: usize) -> String {
    format!("{count} machine{}", if count == 1 { "" } else { "s" })
}

impl Overview {
    pub fn title(&self) -> String {
        match self.fleet.iter().filter(|it| it.standing() == Standing::Failing).count() {
            0 => "Fleet".to_owned(),
            failing => format!("{failing} failing · Fleet"),
        }
    }

    pub fn render(&self) -> Markup {
        let (groups, left_out) = self.view.groups(&self.fleet);
        html! {
            (self.counts())
            @for text in self.recent.troubles.values() { p.notice role="alert" { (text) } }
            @if self.is_full {
                p.notice #full {
                    "The endpoint is full, and refuses new machines. Raise " code { "--max-machines" } "."
                }
            }
            @if self.fleet.is_empty() {
                .empty {
                    h2 { "No machine has reported yet" }
                    p {
                        "Give the template this endpoint's address and the node token, "
                        "and its clones appear here as they boot."
                    }
                    pre.command { "control: {url: URL, token_file: /etc/joinagent/control-token}" }
                }
            } @else if groups.is_empty() {
                .empty { h2 { "No machine matches" } a href="./" { "Show the whole fleet" } }
            }
            @for alike in groups.chunk_by(|a, b| a.standing == b.standing) {
                (self.section(alike[0].standing, alike, groups.len() == 1))
            }
            @if left_out > 0 {
                p.notice { "Not shown: " (machines(left_out)) " with rarer causes. The filter finds them." }
            }
            (activity::render(&self.recent, &self.fleet))
        }
    }

    fn counts(&self) -> Markup {
        html! {
            nav.counts #counts aria-label="Machines by state" {
                @for state in [""].into_iter().chain(STATES).chain(["silent"]) {
                    @let count = self.fleet.iter().filter(|it| is_in_state(it, state)).count();
                    @let name = if state.is_empty() { "all" } else { state };
                    @let to = View { state: state.to_owned(), group: String::new(), ..self.view.afresh() };
                    @let current = (self.view.state == state && self.view.group.is_empty()).then_some("true");
                    a.(tone(state)).zero[count == 0] #{ "count-" (name) } href=(to.link()) aria-current=[current] {
                        b { (count) } span { (name) }
                    }
                }
            }
        }
    }

    fn section(&self, standing: Standing, groups: &[Group<'_>], is_alone: bool) -> Markup {
        let (name, tone, meaning) = match standing {
            Standing::Failing => ("Failing", "bad", "someone has to act"),
            Standing::Isolated => ("Isolated", "bad", "Ready, but their pods cannot talk"),
            Standing::Retrying => ("Retrying", "warn", "the fault may clear by itself"),
            Standing::Silent => ("Silent", "quiet", "powered off, destroyed or cut off"),
            Standing::Joining => ("Joining", "busy", "no fault so far"),
            Standing::Ready => ("Ready", "good", "in the cluster"),
            Standing::Idle => ("Idle", "quiet", "nothing to join"),
        };
        let size = groups.iter().map(|group| group.machines.len()).sum();
        html! {
            section.(tone) #{ "section-" (name) } {
                h2 { (name) " " small { (machines(size)) " · " (meaning) } }
                @for group in groups { (self.group(group, is_alone)) }
            }
        }
    }

    fn group(&self, group: &Group<'_>, is_alone: bool) -> Markup {
        let (window, size) = (self.view.window(group, is_alone), group.machines.len());
        let title =
            Code::ALL.iter().find(|it| Some(it.name()) == group.cause).map_or("", |it| it.entry().title);
        let from = |skipped| View { group: group.key(), skipped, ..self.view.afresh() }.link();
        html! {
            .group #{ "group-" (group.key()) } {
                @if let Some(cause) = group.cause {
                    h3 { code { (cause) } span { (title) } small { (machines(size)) } }
                }
                @for (position, machine) in group.machines.iter().enumerate() {
                    // A machine that is being read stays on the page, wherever it moves to.
                    @let report = self.reports.get(&machine.claim.machine);
                    @if window.contains(&position) || report.is_some() { (row(machine, report, &self.view)) }
                }
                @if window.len() < size && is_alone {
                    footer {
                        @if window.start > 0 {
                            a rel="prev" href=(from(window.start.saturating_sub(ROWS_PER_PAGE))) { "Previous" }
                        }
                        span { (window.start + 1) " to " (window.end) " of " (size) }
                        @if window.end < size { a rel="next" href=(from(window.end)) { "Next" } }
                    }
                } @else if window.len() < size {
                    footer { a href=(from(0)) { "Show all " (size) } }
                }
            }
        }
    }
}
