//! Finds the order of a pass in the history of uses.
//!
//! A use that the current order missed proposes periods: the distances back to earlier uses of the
//! same range. A period wins if it would have foretold the latest uses clearly better. Its last lap
//! becomes the order, less the uses that the lap before did not have, which are left to recency.

use alloc::{
    collections::{BTreeMap, VecDeque},
    vec::Vec,
};
use core::iter::successors;

use super::order::{Id, Step};

/// How many earlier uses of a range propose a period.
const PROPOSALS: usize = 16;
/// A period must predict this many more uses than the current order did. Predicting this many in a
/// row counts as proof of the period.
const MARGIN: u32 = 8;
/// Without such proof it must predict this many of the last 64 uses, which is too many for chance.
const QUORUM: u32 = 24;

#[derive(Debug)]
struct Record {
    step: Step,
    /// The time of the same range's use before this one.
    earlier: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Learner {
    history: VecDeque<Record>,
    /// The time of the first record.
    start: u64,
    /// The time of each live range's latest use.
    latest: BTreeMap<Id, u64>,
    /// Bit `n` says that the use `n` before the latest was foretold.
    foretold: u64,
    /// The length of the lap that the order came from, or 0.
    period: u64,
    /// Uses since the order was made or last confirmed.
    age: u64,
    missed: bool,
    /// Some period has been taken as proven.
    proved: bool,
}

impl Learner {
    /// Records a use, and returns a new order, which starts with the next use, if one is due.
    pub fn observe(&mut self, step: Step, foretold: bool) -> Option<Vec<Step>> {
        let now = self.record(step);
        self.foretold = self.foretold << 1 | u64::from(foretold);
        self.missed |= !foretold;
        self.age += 1;

        if !foretold && let Some((period, agreement, proven)) = self.better_period(now) {
            self.foretold = agreement;
            self.proved |= proven;
            return Some(self.adopt(now, period, proven));
        }
        if self.period == 0 || self.age < self.period {
            return None;
        }
        if !self.missed {
            self.age = 0;
            return None;
        }
        // The lap had surprises, so take it again. Its length may have drifted.
        let still_holds = |&period: &u64| {
            let (agreement, compared) = self.agreement(now, period);
            is_near(period, self.period) && agreement.count_ones() * 64 >= QUORUM * compared
        };
        let period = self.gaps(now).filter(still_holds).min_by_key(|gap| gap.abs_diff(self.period));
        match period {
            Some(period) => Some(self.adopt(now, period, false)),
            None if self.age >= 2 * self.period => Some(self.adopt(now, 0, false)),
            None => None,
        }
    }

    pub fn forget(&mut self, id: Id) {
        self.latest.remove(&id);
    }

    fn record(&mut self, step: Step) -> u64 {
        let now = self.start + self.history.len() as u64;
        let earlier = self.latest.insert(step.id, now);
        self.history.push_back(Record { step, earlier });
        // Enough for two laps, even if each range is used `PROPOSALS` times in a lap.
        while self.history.len() > 1024 + 2 * PROPOSALS * self.latest.len() {
            self.history.pop_front();
            self.start += 1;
        }
        now
    }

    fn at(&self, time: u64) -> &Record {
        &self.history[(time - self.start) as usize]
    }

    /// The distances from the use at `time` back to earlier uses of its range, shortest first.
    fn gaps(&self, time: u64) -> impl Iterator<Item = u64> {
        let earlier = |&time: &u64| self.at(time).earlier.filter(|&time| time >= self.start);
        successors(earlier(&time), earlier).take(PROPOSALS).map(move |earlier| time - earlier)
    }

    /// Which of the latest uses `period` foretells, as in `foretold`, and how many it can judge.
    fn agreement(&self, now: u64, period: u64) -> (u64, u32) {
        let compared = (now + 1 - self.start - period).min(64);
        let bits = (0..compared)
            .filter(|back| self.at(now - back).step.id == self.at(now - back - period).step.id)
            .fold(0, |bits, back| bits | 1 << back);
        (bits, compared as u32)
    }

    /// The shortest of the best periods, which uses it foretells, and whether that is proof.
    fn better_period(&self, now: u64) -> Option<(u64, u64, bool)> {
        let judge = |period| {
            let (agreement, compared) = self.agreement(now, period);
            let (score, run) = (agreement.count_ones(), agreement.trailing_ones());
            let rival = (self.foretold << (64 - compared)).count_ones();
            // If the program repeats its very first uses, it has probably begun its second pass, so
            // two matches are taken as proof. That can be chance, so it is accepted only once.
            let restarts = self.start == 0 && !self.proved && run == compared && run >= 2;
            let proven = restarts || run >= MARGIN;
            (restarts || score >= rival + MARGIN && (proven || score >= QUORUM))
                .then_some((period, agreement, proven))
        };
        self.gaps(now).filter_map(judge).min_by_key(|(_, agreement, _)| agreement.count_zeros())
    }

    fn adopt(&mut self, now: u64, period: u64, proven: bool) -> Vec<Step> {
        (self.period, self.age, self.missed) = (period, 0, false);
        let is_regular = |time| {
            time < self.start + period
                || self.gaps(time).any(|gap| is_near(gap, period))
                || self.gaps(time).nth(PROPOSALS - 1).is_some_and(|gap| gap < period)
        };
        (now + 1 - period..=now)
            .filter(|&time| proven || is_regular(time))
            .map(|time| self.at(time).step)
            .filter(|step| self.latest.contains_key(&step.id))
            .collect()
    }
}

/// Whether two periods differ by no more than a pass drifts.
pub(super) fn is_near(gap: u64, period: u64) -> bool {
    gap.abs_diff(period) <= period / 16
}
