//! The cyclic order in which ranges are used, and where in it the program is.
//!
//! Time counts steps and only moves forward, through lap after lap. Uses that the order does not
//! expect leave it where it is, unless two in a row show that the program has jumped.

use alloc::{collections::BTreeMap, vec::Vec};

/// How many steps a use may skip and still count as expected.
const SKIP: u64 = 2;

/// Names a tracked range in [`Pager::set_order`](super::Pager::set_order). No two ranges ever have
/// the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(super) usize, pub(super) u64);

/// One use of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub id: Id,
    /// False if the use overwrites the range, so that loading it ahead would be wasted.
    pub reads: bool,
}

#[derive(Debug, Default)]
pub(super) struct Order {
    steps: Vec<Step>,
    /// The ascending indices of each range's steps.
    places: BTreeMap<Id, Vec<usize>>,
    /// The time of the step that is expected next.
    now: u64,
    /// The latest use of a range that has a step.
    previous: Option<Id>,
}

impl Order {
    /// Uses of one range in a row are one step, also around the end of the lap.
    pub fn new(mut steps: Vec<Step>) -> Self {
        steps.dedup_by_key(|step| step.id);
        if steps.len() > 1 && steps[0].id == steps[steps.len() - 1].id {
            steps.pop();
        }
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (place, step) in steps.iter().enumerate() {
            places.entry(step.id).or_default().push(place);
        }
        Self { steps, places, now: 0, previous: None }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// The number of steps in a lap.
    pub fn lap(&self) -> u64 {
        self.steps.len() as u64
    }

    /// The index of the step at `time`. The order must not be empty.
    pub fn place(&self, time: u64) -> usize {
        (time % self.lap()) as usize
    }

    /// The times in the coming lap at which the ascending `places` come up, soonest first.
    pub fn times(&self, places: &[usize]) -> impl Iterator<Item = u64> {
        let (now, lap) = (self.now, self.lap());
        let cursor = now.checked_rem(lap).unwrap_or(0);
        let (past, coming) = places.split_at(places.partition_point(|&at| (at as u64) < cursor));
        coming.iter().chain(past).map(move |&at| now + (at as u64 + lap - cursor) % lap)
    }

    /// Moves past the step that `used` stands for. Returns false if there is none nearby.
    pub fn follow(&mut self, used: Step) -> bool {
        let Some(places) = self.places.get(&used.id) else { return false };
        let previous = self.previous.replace(used.id);
        let found = self.times(places).find(|&time| {
            let before = self.steps[self.place(time + self.lap() - 1)];
            time - self.now <= SKIP || Some(before.id) == previous
        });
        let Some(time) = found else { return false };
        let place = self.place(time);
        self.steps[place] = used;
        self.now = time + 1;
        true
    }
}
