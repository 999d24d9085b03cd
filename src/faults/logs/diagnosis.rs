//! Follows a log line by line and keeps what still counts against the node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::facts;
use super::matcher::{Matcher, Meaning, RuleId};
use super::occurrence::{Moment, Occurrence};
use super::report::{self, Names};
use super::seams::{self, Unfinished};
use super::signs::{self, Clue, Sign, Success, Weight};
use super::tally::ErrorTally;
use crate::faults::{Code, Fault};

/// Longer lines are read in overlapping pieces, which bounds both memory and chance matches.
const PIECE: usize = 8 * 1024;
const OVERLAP: usize = 512;

/// The faults that the lines fed so far show. Its size does not grow with the log.
pub struct Diagnosis {
    matcher: Matcher,
    fits: Vec<(RuleId, Meaning)>,
    occurrences: BTreeMap<(Code, RuleId), Occurrence>,
    /// The line on which each clue was last seen.
    clues: BTreeMap<Clue, u64>,
    names: Names,
    unfinished: Unfinished,
    /// Errors that no sign knows. Only `explain` pays for counting them.
    pub(super) errors: Option<ErrorTally>,
    now: Moment,
    turn: u64,
    ready: bool,
}

impl Diagnosis {
    pub fn new() -> Self {
        Diagnosis {
            matcher: Matcher::new(),
            fits: Vec::new(),
            occurrences: BTreeMap::new(),
            clues: BTreeMap::new(),
            names: Names::default(),
            unfinished: Unfinished::default(),
            errors: None,
            now: Moment::default(),
            turn: 0,
            ready: false,
        }
    }

    /// Takes the next line, or several with their line ends.
    pub fn feed(&mut self, line: &str) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', line.as_bytes()).chain([line.len()]) {
            match &line[start..end] {
                long if long.len() > PIECE => long.split("\\n").for_each(|part| self.feed_pieces(part)),
                short => self.feed_pieces(short),
            }
            start = end + 1;
        }
    }

    /// The faults that have not passed, likeliest first. It never holds `unknown`.
    pub fn faults(&self) -> Vec<Fault> {
        let mut ranked: Vec<&Occurrence> = self.current().filter(|s| s.sign.code != Code::Unknown).collect();
        let firm: Vec<Code> =
            ranked.iter().filter(|s| s.sign.weight > Weight::Hint).map(|s| s.sign.code).collect();
        ranked.retain(|s| firm.is_empty() || s.sign.weight > Weight::Hint);
        ranked.retain(|s| !firm.iter().any(|&cause| signs::explains(cause, s.sign.code)));
        ranked.sort_by_key(|s| {
            // A node that lacks anything else has no pod network either.
            let follows_from_anything = matches!(s.sign.code, Code::CniNotReady | Code::FirstBootIncomplete);
            (Reverse(s.sign.weight), follows_from_anything, Reverse(s.turn), s.first.line)
        });
        let mut faults: Vec<Fault> = Vec::new();
        for code in ranked.iter().map(|s| s.sign.code) {
            if faults.iter().all(|fault| fault.code != code) {
                let lines = ranked.iter().filter(|s| s.sign.code == code).flat_map(|s| &s.lines);
                faults.push(report::fault(code, lines, &self.names));
            }
        }
        faults
    }

    pub(super) fn unexplained_failure(&self) -> Option<Fault> {
        let mut lines =
            self.current().filter(|s| s.sign.code == Code::Unknown).flat_map(|s| &s.lines).peekable();
        lines.peek().is_some().then(|| report::fault(Code::Unknown, lines, &self.names))
    }

    /// Notes the machine's name, for forms of log that keep it apart from the message.
    pub(super) fn set_host(&mut self, host: &str) {
        if self.names.host.as_deref() != Some(host) && facts::is_host_name(host) {
            self.names.host = Some(host.to_owned());
        }
    }

    fn current(&self) -> impl Iterator<Item = &Occurrence> {
        let started = self.shows(Clue::Started);
        self.occurrences.values().filter(move |occurrence| occurrence.counts(self.now, started))
    }

    fn shows(&self, clue: Clue) -> bool {
        self.clues.get(&clue).is_some_and(|line| self.now.line - line <= clue.reach())
    }

    fn feed_pieces(&mut self, mut rest: &str) {
        let boundary = |text: &str, at| (0..=at).rev().find(|&n| text.is_char_boundary(n)).unwrap_or(0);
        while rest.len() > PIECE {
            self.feed_piece(&rest[..boundary(rest, PIECE)]);
            rest = &rest[boundary(rest, PIECE - OVERLAP)..];
        }
        if !rest.trim_ascii_start().is_empty() {
            self.feed_piece(rest);
        }
    }

    fn feed_piece(&mut self, line: &str) {
        self.matcher.scan(line, &mut self.fits);
        if self.fits.iter().any(|(_, meaning)| matches!(meaning, Meaning::Clue(Clue::RunTogether))) {
            for part in seams::run_together(line) {
                self.matcher.scan(part, &mut self.fits);
                self.weigh(part);
            }
        } else {
            self.weigh(line);
        }
    }

    /// Takes in the line that was last scanned.
    fn weigh(&mut self, line: &str) {
        self.now.line += 1;
        let time = facts::time_of_day(line);
        self.now.time_of_day = time.or(self.now.time_of_day);
        if !self.shows(Clue::PreflightError) {
            self.turn += 1;
        }
        for n in 0..self.fits.len() {
            match self.fits[n].1 {
                Meaning::Clue(clue) => self.note_clue(clue),
                Meaning::Success(success) => self.note_success(success),
                Meaning::Harmless | Meaning::Sign(_) => {}
            }
        }
        let best = self.best_sign();
        match best {
            Some((id, sign)) => self.note_sign(id, sign, line),
            None if self.fits.iter().any(|(_, meaning)| matches!(meaning, Meaning::Harmless)) => {}
            None => self.errors.iter_mut().for_each(|it| it.count(line)),
        }
        let is_known = self.fits.iter().any(|(_, meaning)| !matches!(meaning, Meaning::Sign(_)));
        match best.map(|(_, sign)| sign) {
            // What wraps an error comes first, and its cause may be on the next line.
            Some(sign) if sign.weight == Weight::Symptom && time.is_some() => self.unfinished.begin(line),
            Some(sign) if sign.weight == Weight::Symptom && self.read_as_continuation(line) => {}
            Some(sign) if sign.weight > Weight::Hint => self.unfinished.end(),
            Some(Sign { code: Code::Unknown | Code::ServerUnreachable, .. }) => self.unfinished.begin(line),
            None if is_known => self.unfinished.end(),
            _ if time.is_none() && self.read_as_continuation(line) => {}
            _ if seams::breaks_off(line) || seams::may_be_wrapped(line, time.is_some()) => {
                self.unfinished.begin(line)
            }
            _ => self.unfinished.end(),
        }
    }

    /// Returns whether the line could be part of the message before it.
    fn read_as_continuation(&mut self, line: &str) -> bool {
        let Some(readings) = self.unfinished.extend(line) else { return false };
        for whole in readings {
            self.matcher.scan(&whole, &mut self.fits);
            if let Some((id, sign)) = self.best_sign().filter(|(_, sign)| sign.weight > Weight::Hint) {
                self.note_sign(id, sign, &whole);
                if sign.weight > Weight::Symptom {
                    self.unfinished.end();
                    break;
                }
            }
        }
        true
    }

    fn best_sign(&self) -> Option<(RuleId, Sign)> {
        let mut best: Option<(RuleId, Sign)> = None;
        for &(id, meaning) in &self.fits {
            match meaning {
                Meaning::Harmless => return None,
                Meaning::Sign(sign)
                    if self.applies(sign) && best.is_none_or(|(_, best)| sign.weight > best.weight) =>
                {
                    best = Some((id, sign));
                }
                _ => {}
            }
        }
        best
    }

    fn applies(&self, sign: Sign) -> bool {
        sign.after.is_none_or(|clue| self.shows(clue)) && !(self.ready && sign.weight == Weight::Hint)
    }

    fn note_clue(&mut self, clue: Clue) {
        self.clues.insert(clue, self.now.line);
        let text = self.matcher.folded();
        match clue {
            Clue::Started => self.ready = false,
            Clue::NodeName => {
                if let Some(name) = facts::node_name(text) {
                    self.names.node = Some(name.to_owned());
                }
            }
            Clue::ServerAddress => self.note_server(facts::given_server(text).map(str::to_owned)),
            // Once the agent has asked for the cluster's own list, the balancer holds advertised addresses.
            Clue::BalancedAddress if self.names.server.is_none() && !self.shows(Clue::AdvertisedList) => {
                self.note_server(facts::balanced_server(text).map(str::to_owned));
            }
            _ => {}
        }
    }

    fn note_server(&mut self, server: Option<String>) {
        let Some(server) = server else { return };
        if facts::is_multicast_name(&server) {
            self.clues.insert(Clue::MulticastName, self.now.line);
        } else {
            self.clues.remove(&Clue::MulticastName);
        }
        self.names.server = Some(server);
    }

    fn note_success(&mut self, success: Success) {
        self.ready |= success == Success::Ready;
        self.occurrences.retain(|&(code, _), _| !success.clears(code));
    }

    fn note_sign(&mut self, id: RuleId, mut sign: Sign, line: &str) {
        if sign.code == Code::AdvertisedAddressUnreachable
            && let Some(server) = &self.names.server
            && facts::peer(self.matcher.folded()) == Some(server)
        {
            sign.code = Code::ServerUnreachable;
        }
        let passed = signs::disproves(sign.code);
        if sign.weight >= Weight::Cause && !passed.is_empty() {
            self.occurrences.retain(|(code, _), _| !passed.contains(code));
        }
        let occurrence =
            self.occurrences.entry((sign.code, id)).or_insert_with(|| Occurrence::new(sign, self.now));
        occurrence.record(line, self.now, self.turn);
    }
}
