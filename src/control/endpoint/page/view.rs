//! What the address of the page asks for, and which machines that selects.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use url::form_urlencoded;

use super::super::fleet::{MachineStatus, Standing};

/// These keep the page small whatever the size of the fleet.
const ROWS_IN_OVERVIEW: usize = 8;
pub const ROWS_PER_PAGE: usize = 100;
const MOST_GROUPS: usize = 50;
const MOST_OPEN: usize = 30;
const MOST_WORDS: usize = 8;

#[derive(Clone, Default)]
pub struct View {
    pub words: String,
    /// A state, or `silent`.
    pub state: String,
    /// A [`Group::key`].
    pub group: String,
    pub skipped: usize,
    /// The machines whose panels are open.
    pub open: Vec<String>,
}

pub struct Group<'a> {
    pub standing: Standing,
    pub cause: Option<&'a str>,
    pub machines: Vec<&'a MachineStatus>,
}

impl Group<'_> {
    pub fn key(&self) -> String {
        let standing = format!("{:?}", self.standing).to_ascii_lowercase();
        self.cause.map_or_else(|| standing.clone(), |cause| format!("{standing}.{cause}"))
    }
}

impl View {
    pub fn parse(query: &str) -> View {
        let mut view = View::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "q" => view.words = value.into(),
                "state" => view.state = value.into(),
                "group" => view.group = value.into(),
                "skip" => view.skipped = value.parse().unwrap_or(0),
                "open" if view.open.len() < MOST_OPEN => view.open.push(value.into()),
                _ => {}
            }
        }
        view
    }

    pub fn link(&self) -> String {
        let skipped = if self.skipped > 0 { self.skipped.to_string() } else { String::new() };
        let pairs = [("q", &self.words), ("state", &self.state), ("group", &self.group), ("skip", &skipped)];
        let pairs = pairs.into_iter().chain(self.open.iter().map(|machine| ("open", machine)));
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("./?{}", query.extend_pairs(pairs.filter(|(_, value)| !value.is_empty())).finish())
    }

    /// The same filter, from its start and with every panel closed.
    pub fn afresh(&self) -> View {
        View { skipped: 0, open: Vec::new(), ..self.clone() }
    }

    /// The most urgent first and, among those, the largest. Also counts the machines of groups left out.
    pub fn groups<'a>(&self, fleet: &'a [MachineStatus]) -> (Vec<Group<'a>>, usize) {
        let words: Vec<String> =
            self.words.split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect();
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for machine in fleet.iter().filter(|it| is_in_state(it, &self.state) && mentions(it, &words)) {
            sorted.entry((machine.standing(), machine.claim.cause())).or_default().push(machine);
        }
        let groups =
            sorted.into_iter().map(|((standing, cause), machines)| Group { standing, cause, machines });
        let mut groups: Vec<_> =
            groups.filter(|group| self.group.is_empty() || group.key() == self.group).collect();
        groups.sort_by_key(|group| (group.standing, Reverse(group.machines.len())));
        let (mut seen, mut left_out) = (0, 0);
        groups.retain_mut(|group| {
            seen += 1;
            group
                .machines
                .sort_by_key(|&it| (it.is_silent, it.claim.name().len(), it.claim.name(), &it.claim.machine));
            let is_kept = seen <= MOST_GROUPS || group.cause.is_none();
            left_out += if is_kept { 0 } else { group.machines.len() };
            is_kept
        });
        (groups, left_out)
    }

    /// The positions in a group that get a row. A group that is alone on the page gets more.
    pub fn window(&self, group: &Group<'_>, is_alone: bool) -> std::ops::Range<usize> {
        let size = group.machines.len();
        if !is_alone {
            return 0..size.min(ROWS_IN_OVERVIEW);
        }
        let start = if self.skipped < size { self.skipped } else { size.saturating_sub(ROWS_PER_PAGE) };
        start..size.min(start + ROWS_PER_PAGE)
    }
}

pub fn is_in_state(machine: &MachineStatus, state: &str) -> bool {
    state.is_empty() || machine.claim.state == state || (state == "silent" && machine.is_silent)
}

fn mentions(MachineStatus { claim, .. }: &MachineStatus, words: &[String]) -> bool {
    let texts =
        [&claim.node, &claim.machine, &claim.state, &claim.stage, &claim.distribution, &claim.headline];
    let texts = || texts.into_iter().chain(&claim.fault_codes).chain(&claim.warning_codes);
    words.iter().all(|word| texts().any(|text| text.to_lowercase().contains(word)))
}
