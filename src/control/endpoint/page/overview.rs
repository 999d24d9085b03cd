//! The fleet as a whole: the counts, and the groups of machines.

use std::collections::HashMap;

use maud::{Markup, html};

use super::super::snapshot::Snapshot;
use super::super::standing::{STATES, Standing};

use super::activity;
use super::panel::{Details, Rows, tone};
use super::view::{Group, ROWS_PER_PAGE, Selection, View, parse_key};
use crate::control::membership::activity::Recent;
use crate::faults::Code;

pub struct Overview {
    pub view: View,

    /// Of each machine whose panel is open.
    pub details: HashMap<String, Details>,
    pub recent: Recent,
    pub welcome: Markup,
    /// Only a browser that has signed in has one.
    pub form_token: Option<String>,
}

fn machines(count: usize) -> String {
    format!("{count} machine{}", if count == 1 { "" } else { "s" })
}

impl Overview {
    pub fn title(fleet: &Snapshot) -> String {
        match fleet.machines.iter().filter(|it| it.standing() == Standing::Failing).count() {
            _ if fleet.trouble.is_some() => "Refusing reports · Fleet".to_owned(),
            0 => "Fleet".to_owned(),
            failing => format!("{failing} failing · Fleet"),
        }
    }

    pub fn render(&self, fleet: &Snapshot) -> Markup {
        let selection = self.view.select(&fleet.machines);
        let Selection { groups, left_out, .. } = &selection;
        html! {
        (self.counts(&selection))
        @if let Some(trouble) = &fleet.trouble { p.notice.alarm #trouble role="alert" { (trouble) } }
        @for text in self.recent.troubles.values() { p.notice role="alert" { (text) } }
        @for open in self.view.open.iter().filter(|it| !self.details.contains_key(&it.machine)) {
        p.notice.unknown data-machine=(open.machine) {
        "The endpoint has no report of the machine " code { (open.machine) } ". It was forgotten, has expired, or never reported. "
        a href=(self.view.afresh().link()) { "Dismiss" }
        }
        }
        @if let Some((standing, cause)) = parse_key(&self.view.group) {
        p.chip #only {
        "Only " b { (format!("{standing:?}")) @if let Some(cause) = cause { " · " (cause) } }
        a href=(View { group: String::new(), ..self.view.afresh() }.link()) { "Show every group" }
        }
        }
        @if fleet.machines.is_empty() {
        (self.welcome)
        } @else if groups.is_empty() {
        .empty { h2 { "No machine matches" } a href="./" { "Show the whole fleet" } }
        }
        @for alike in groups.chunk_by(|a, b| a.standing == b.standing) {
        (self.section(alike[0].standing, alike, groups.len() == 1))
        }
        @if *left_out > 0 {
        p.notice { "Not shown: " (machines(*left_out)) " with rarer causes. The filter finds them." }
        }
        (activity::render(&self.recent, &fleet.machines))
        }
    }

    fn counts(&self, Selection { counts, .. }: &Selection<'_>) -> Markup {
        html! {
        nav.counts #counts aria-label="Machines by state" {
        @for state in [""].into_iter().chain(STATES).chain(["silent"]) {
        @let count = if state.is_empty() { counts.values().sum() } else { counts.get(state).copied().unwrap_or(0) };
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
        let size = groups.iter().map(|group| group.size).sum();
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
        let rows = Rows { view: &self.view, form_token: self.form_token.as_deref() };
        let from = |skipped| View { group: group.key(), skipped, ..self.view.afresh() }.link();
        html! {
            .group #{ "group-" (group.key()) } data-group=(group.key()) {
                @if let Some(cause) = group.cause {
                    h3 { code { (cause) } span { (title) } small { (machines(group.size)) } }
                }
                @for (position, machine) in group.machines.iter().enumerate() {
                    @let details = self.details.get(&machine.claim.machine);
                    @if window.contains(&position) || details.is_some() { (rows.render(machine, details)) }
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
