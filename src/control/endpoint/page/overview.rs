//! The fleet as a whole: the counts, and the groups of machines.

use std::collections::HashMap;

use serde_json::Value;

use super::super::fleet::{STATES, Sighting, Standing};
use super::html::{Html, html};
use super::panel::{row, tone};
use super::view::{Group, ROWS_PER_PAGE, View, is_in_state};
use crate::faults::Code;

pub struct Overview {
    pub view: View,
    pub fleet: Vec<Sighting>,
    /// The whole latest report of each machine whose panel is open.
    pub reports: HashMap<String, Value>,
    pub is_full: bool,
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

    pub fn render(&self) -> Html {
        let (groups, left_out) = self.view.groups(&self.fleet);
        let sections = groups
            .chunk_by(|a, b| a.standing == b.standing)
            .map(|alike| self.section(alike, groups.len() == 1));
        let content = match (self.fleet.is_empty(), groups.is_empty()) {
            (true, _) => html!(
                "<div class='empty'><h2>No machine has reported yet</h2><p>Give the template this endpoint's address \
                and the node token, and its clones appear here as they boot.</p>\
                <pre class='command'>control: {{url: URL, token_file: /etc/joinagent/control-token}}</pre></div>"
            ),
            (_, true) => html!(
                "<div class='empty'><h2>No machine matches</h2><a href='./'>Show the whole fleet</a></div>"
            ),
            _ => sections.collect(),
        };
        html!(
            "{}{}{}{}",
            self.counts(),
            html!("<p class='notice' id='full'>The endpoint is full, and refuses new machines. Raise <code>--max-machines</code>.</p>")
                .when(self.is_full),
            content,
            html!("<p class='notice'>Not shown: {} with rarer causes. The filter finds them.</p>", machines(left_out))
                .when(left_out > 0),
        )
    }

    fn counts(&self) -> Html {
        let tiles = [""].into_iter().chain(STATES).chain(["silent"]).map(|state| {
            let count = self.fleet.iter().filter(|it| is_in_state(it, state)).count();
            let target = View { state: state.to_owned(), group: String::new(), ..self.view.afresh() };
            html!(
                "<a id='count-{0}' class='{1}{2}' href='{3}'{4}><b>{5}</b><span>{0}</span></a>",
                if state.is_empty() { "all" } else { state },
                tone(state),
                if count == 0 { " zero" } else { "" },
                target.link(),
                html!(" aria-current='true'").when(self.view.state == state && self.view.group.is_empty()),
                count,
            )
        });
        html!(
            "<nav class='counts' id='counts' aria-label='Machines by state'>{}</nav>",
            tiles.collect::<Html>()
        )
    }

    fn section(&self, groups: &[Group<'_>], is_alone: bool) -> Html {
        let Some(first) = groups.first() else { return Html::default() };
        let (name, tone, meaning) = match first.standing {
            Standing::Failing => ("Failing", "bad", "someone has to act"),
            Standing::Retrying => ("Retrying", "warn", "the fault may clear by itself"),
            Standing::Silent => ("Silent", "quiet", "powered off, destroyed or cut off"),
            Standing::Joining => ("Joining", "busy", "no fault so far"),
            Standing::Ready => ("Ready", "good", "in the cluster"),
            Standing::Idle => ("Idle", "quiet", "nothing to join"),
        };
        html!(
            "<section id='section-{0}' class='{1}'><h2>{0} <small>{2} · {3}</small></h2>{4}</section>",
            name,
            tone,
            machines(groups.iter().map(|group| group.machines.len()).sum()),
            meaning,
            groups.iter().map(|group| self.group(group, is_alone)).collect::<Html>(),
        )
    }

    fn group(&self, group: &Group<'_>, is_alone: bool) -> Html {
        let (window, size) = (self.view.window(group, is_alone), group.machines.len());
        let rows = group.machines.iter().enumerate().filter_map(|(position, sighting)| {
            // A machine that is being read stays on the page, wherever it moves to.
            let report = self.reports.get(&sighting.claim.machine);
            (window.contains(&position) || report.is_some()).then(|| row(sighting, report, &self.view))
        });
        let heading = group.cause.map(|cause| {
            let title =
                Code::ALL.iter().find(|code| code.name() == cause).map_or("", |code| code.entry().title);
            html!("<h3><code>{}</code><span>{}</span><small>{}</small></h3>", cause, title, machines(size))
        });
        let from = |skipped| View { group: group.key(), skipped, ..self.view.afresh() }.link();
        let more = if is_alone {
            html!(
                "{}<span>{} to {} of {}</span>{}",
                html!(
                    "<a rel='prev' href='{}'>Previous</a>",
                    from(window.start.saturating_sub(ROWS_PER_PAGE))
                )
                .when(window.start > 0),
                window.start + 1,
                window.end,
                size,
                html!("<a rel='next' href='{}'>Next</a>", from(window.end)).when(window.end < size),
            )
        } else {
            html!("<a href='{}'>Show all {}</a>", from(0), size)
        };
        html!(
            "<div class='group' id='group-{}'>{}{}{}</div>",
            group.key(),
            heading.unwrap_or_default(),
            rows.collect::<Html>(),
            html!("<footer>{}</footer>", more).when(window.len() < size),
        )
    }
}
