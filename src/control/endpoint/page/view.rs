//! What the address of the page asks for, and which machines that selects.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use url::form_urlencoded;

use super::super::standing::{Filter, MachineStatus, Standing};

/// These keep the page small whatever the size of the fleet.
const ROWS_IN_OVERVIEW: usize = 8;
pub const ROWS_PER_PAGE: usize = 100;
const MOST_GROUPS: usize = 50;
const MOST_OPEN: usize = 30;

#[derive(Clone, Default)]
pub struct View {
    pub words: String,
    /// A state, or `silent`.
    pub state: String,
    /// A [`Group::key`].
    pub group: String,
    pub skipped: usize,
    pub open: Vec<Open>,
}

/// A machine whose panel is open. It is shown whatever the filter.
#[derive(Clone)]
pub struct Open {
    pub machine: String,
    /// The key of the group in which the browser shows it, and in which it stays while it is being read.
    pub group: Option<String>,
}

pub struct Group<'a> {
    pub standing: Standing,
    pub cause: Option<&'a str>,
    pub machines: Vec<&'a MachineStatus>,
    /// How many of them have this standing and cause.
    pub size: usize,
}

#[derive(Default)]
pub struct Selection<'a> {
    /// The most urgent first and, among those, the largest.
    pub groups: Vec<Group<'a>>,
    /// The machines of groups beyond the most.
    pub left_out: usize,
    /// By state, the machines that have the filter's words.
    pub counts: BTreeMap<&'a str, usize>,
}

impl Group<'_> {
    pub fn key(&self) -> String {
        let standing = format!("{:?}", self.standing).to_ascii_lowercase();
        self.cause.map_or_else(|| standing.clone(), |cause| format!("{standing}.{cause}"))
    }
}

pub fn parse_key(key: &str) -> Option<(Standing, Option<&str>)> {
    let (name, cause) = key.split_once('.').map_or((key, None), |(name, cause)| (name, Some(cause)));
    Some((Standing::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(name))?, cause))
}

impl View {
    pub fn parse(query: Option<String>) -> View {
        let mut view = View::default();
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            match &*name {
                "q" => view.words = value.into(),
                "state" => view.state = value.into(),
                "group" => view.group = value.into(),
                "skip" => view.skipped = value.parse().unwrap_or(0),
                "open" => view.open.push(Open { machine: value.into(), group: None }),
                "in" => view.open.last_mut().into_iter().for_each(|it| it.group = Some(value.to_string())),
                _ => {}
            }
        }
        view.open.truncate(MOST_OPEN);
        view
    }

    /// With its `?`, unless it is empty.
    pub fn query(&self) -> String {
        let skipped = if self.skipped > 0 { self.skipped.to_string() } else { String::new() };
        let pairs = [("q", &self.words), ("state", &self.state), ("group", &self.group), ("skip", &skipped)];
        let pairs = pairs.into_iter().chain(self.open.iter().map(|it| ("open", &it.machine)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(_, value)| !value.is_empty()))
            .finish();
        if query.is_empty() { query } else { format!("?{query}") }
    }

    pub fn link(&self) -> String {
        format!("./{}", self.query())
    }

    /// The same filter, from its start and with every panel closed.
    pub fn afresh(&self) -> View {
        View { skipped: 0, open: Vec::new(), ..self.clone() }
    }

    pub fn select<'a>(&'a self, fleet: &'a [MachineStatus]) -> Selection<'a> {
        let (filter, only) = (Filter::new(&self.words), parse_key(&self.group));
        let (mut selection, mut groups) = (Selection::default(), BTreeMap::new());
        let opened =
            |machine: &MachineStatus| self.open.iter().find(|it| it.machine == machine.claim.machine);
        for machine in fleet {
            let (own, has_words) =
                ((machine.standing(), machine.claim.cause()), filter.selects(&machine.claim));
            *selection.counts.entry(machine.state()).or_default() += usize::from(has_words);
            let is_selected = has_words
                && (self.state.is_empty() || machine.state() == self.state)
                && only.is_none_or(|it| it == own);
            let (standing, cause) = match opened(machine) {
                Some(open) => open.group.as_deref().and_then(parse_key).unwrap_or(own),
                None if is_selected => own,
                None => continue,
            };
            let group = groups.entry((standing, cause)).or_insert_with(|| Group {
                standing,
                cause,
                machines: Vec::new(),
                size: 0,
            });
            group.size += usize::from(own == (standing, cause));
            group
                .machines
                .insert(if filter.names(&machine.claim) { 0 } else { group.machines.len() }, machine);
        }
        let is_named = |group: &Group<'_>| group.machines.first().is_some_and(|it| filter.names(&it.claim));
        let named = Vec::from_iter(groups.values().filter(|it| is_named(it)).map(|it| it.standing));
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|it| {
            (!named.contains(&it.standing), it.standing, !is_named(it), Reverse(it.machines.len()))
        });
        for (index, group) in groups.into_iter().enumerate() {
            if index < MOST_GROUPS
                || group.cause.is_none()
                || group.machines.iter().any(|it| opened(it).is_some())
            {
                selection.groups.push(group);
            } else {
                selection.left_out += group.size;
            }
        }
        selection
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
