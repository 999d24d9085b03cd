//! The reports in their order, and who has had each.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

const MOST_REPORTS: usize = 200;
pub const MOST_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Entry {
    pub document: Rc<str>,
    /// The first of a stage, or a verdict. These are the last to be dropped.
    pub is_milestone: bool,
    /// The keys of the destinations that have taken it, or refused it for good.
    pub done: BTreeSet<String>,
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    /// `None` until there are settings.
    keys: Option<BTreeSet<String>>,
    /// How many milestones have been pushed.
    pub milestones: u64,
}

impl Queue {
    pub fn of(entries: Vec<Entry>) -> Queue {
        let mut queue = Queue { entries: entries.into(), ..Queue::default() };
        queue.trim();
        queue
    }

    /// Says whether the destinations are other than before.
    pub fn address_to(&mut self, keys: BTreeSet<String>) -> bool {
        self.keys.replace(keys) != self.keys
    }

    pub fn push(&mut self, document: String, is_milestone: bool) {
        self.entries.push_back(Entry { document: document.into(), is_milestone, done: BTreeSet::new() });
        self.milestones += u64::from(is_milestone);
        self.trim();
    }

    fn trim(&mut self) {
        while self.entries.len() > MOST_REPORTS
            || (self.entries.len() > 1
                && self.entries.iter().map(|it| it.document.len()).sum::<usize>() > MOST_BYTES)
        {
            let older = || self.entries.range(..self.entries.len() - 1);
            let delivered = older().position(|it| !it.done.is_empty() && !self.is_owed(it));
            let least_needed = delivered.or_else(|| older().position(|it| !it.is_milestone));
            self.entries.remove(least_needed.unwrap_or(0));
        }
    }

    fn is_owed(&self, entry: &Entry) -> bool {
        self.keys.as_ref().is_none_or(|keys| !keys.is_subset(&entry.done))
    }

    pub fn next_for(&self, key: &str) -> Option<Rc<str>> {
        self.entries.iter().find(|it| !it.done.contains(key)).map(|it| it.document.clone())
    }

    pub fn newest(&self) -> Option<Rc<str>> {
        self.entries.back().map(|it| it.document.clone())
    }

    /// Says whether that changed anything.
    pub fn mark_done(&mut self, document: &Rc<str>, key: &str) -> bool {
        let entry = self.entries.iter_mut().find(|it| Rc::ptr_eq(&it.document, document));
        entry.is_some_and(|it| it.done.insert(key.to_owned()))
    }

    /// The destinations that still lack a report.
    pub fn behind(&self) -> impl Iterator<Item = &String> {
        self.keys.iter().flatten().filter(|key| self.next_for(key).is_some())
    }

    /// `None` while it is not known whom they are for.
    pub fn undelivered(&self) -> Option<Vec<Entry>> {
        self.keys.as_ref()?;
        Some(self.entries.iter().filter(|it| self.is_owed(it)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn documents(queue: &Queue) -> Vec<&str> {
        queue.entries.iter().map(|it| &*it.document).collect()
    }

    #[test]
    fn a_flapping_fault_displaces_neither_the_stages_nor_the_newest() {
        let mut queue = Queue::default();
        ["config", "server"].into_iter().for_each(|stage| queue.push(stage.to_owned(), true));
        (0..1000).for_each(|number| queue.push(number.to_string(), false));
        let kept = documents(&queue);
        assert_eq!((kept.len(), &kept[..3], kept[199]), (200, &["config", "server", "802"][..], "999"));
    }

    #[test]
    fn large_reports_are_bounded_by_size_and_delivered_ones_go_first() {
        let (mut queue, large) = (Queue::default(), |number: u8| number.to_string().repeat(32 << 10));
        queue.address_to(["a".to_owned()].into());
        queue.push(large(0), true);
        queue.mark_done(&queue.newest().unwrap(), "a");
        (1..=8).for_each(|number| queue.push(large(number), number > 1));
        let initials = |queue: &Queue| documents(queue).iter().map(|it| &it[..1]).collect::<String>();
        assert_eq!(initials(&queue), "12345678");
        [9, 0].into_iter().for_each(|number| queue.push(large(number), true));
        assert_eq!(initials(&queue), "34567890");
    }
}
