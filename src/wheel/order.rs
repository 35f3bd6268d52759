//! The order of the entries: which structure holds each deadline, and which has the first.
//!
//! A set of levels cannot hold a deadline that is before its cursor. Such deadlines go to a second
//! set, whose cursor starts at 0, so that an overdue backlog is as quick as any other load. What is
//! before that cursor too goes to a heap. So the heap comes out first, then `early`, then `main`.

use super::blocks::NONE;
use super::heap::Heap;
use super::levels::Levels;
use super::slab::{Entry, Key, Slab};
use super::step::{NotYet, WorkBudget};

/// Up to this many entries, the heap alone is used: a level and its blocks would cost 6 KB.
const HEAP_ONLY_MAX_ENTRIES: usize = 8;
/// After each run of this many entries into the heap, `early` is rebuilt to take them, if the two
/// hold no more than `REBUILD_MAX_ENTRIES` together.
const REBUILD_EVERY: u64 = 64;
const REBUILD_MAX_ENTRIES: usize = 2_048;

pub(super) struct Order {
    main: Levels,
    early: Option<Box<Levels>>,
    heap: Heap,
    mode: Mode,
}

/// Whether a wheel uses its levels yet. Only `rebuild` goes back to `HeapOnly`.
enum Mode {
    /// Every entry is in the heap, and no level is allocated. The cursor is held at `u64::MAX`,
    /// so the usual comparison with it picks the heap and the hot paths never read the mode.
    HeapOnly {
        /// The time that the wheel last saw, where the cursor starts once the levels are in use.
        now: u64,
    },
    Levels,
}

impl Order {
    pub fn starting_at(now: u64) -> Self {
        Self {
            main: Levels::new(u64::MAX),
            early: None,
            heap: Heap::default(),
            mode: Mode::HeapOnly { now },
        }
    }

    /// The usual case of `schedule`, which needs no new block and moves no other record. It returns
    /// the position for the caller to store, which saves finding the entry again, or else `NONE`.
    #[inline(always)]
    pub fn try_schedule(&mut self, index: u32, deadline: u64) -> u32 {
        if deadline >= self.main.run_end {
            self.main.try_insert(index, deadline).unwrap_or(NONE)
        } else {
            self.try_schedule_early(index, deadline)
        }
    }

    #[cold]
    #[inline(never)]
    fn try_schedule_early(&mut self, index: u32, deadline: u64) -> u32 {
        match self.levels_for(deadline) {
            Some(levels) if deadline >= levels.run_end => {
                levels.try_insert(index, deadline).unwrap_or(NONE)
            }
            _ => NONE,
        }
    }

    /// Adds a record for the slab entry at `index`, and stores its position in the entry.
    #[cold]
    #[inline(never)]
    pub fn schedule<T>(&mut self, slab: &Slab<T>, index: u32, deadline: u64) {
        if let Mode::HeapOnly { now } = self.mode {
            // The heap holds only deadlines before the cursor, which `u64::MAX` never is.
            if slab.len() <= HEAP_ONLY_MAX_ENTRIES && deadline < u64::MAX {
                return self.heap.push(slab, index, deadline);
            }
            self.start_levels(slab, now);
        }
        // A cursor can go back only if no entry is in its levels or before them.
        if deadline < self.main.cursor() && slab.len() == 1 {
            self.main.restart_if_empty(slab, 0);
        }
        if deadline >= self.main.cursor() {
            return self.main.insert(slab, index, deadline);
        }
        let early = self.early.get_or_insert_with(|| Box::new(Levels::new(0)));
        if deadline < early.cursor() && self.heap.first().is_none() {
            early.restart_if_empty(slab, 0);
        }
        if deadline >= early.cursor() {
            return early.insert(slab, index, deadline);
        }
        self.heap.push(slab, index, deadline);
        if self.heap.arrivals().is_multiple_of(REBUILD_EVERY)
            && let Some(room) = REBUILD_MAX_ENTRIES.checked_sub(self.heap.len())
            && early.indices(slab).nth(room).is_none()
        {
            self.rebuild_early(slab);
        }
    }

    /// Moves the cursor of `early` back to 0, and the heap's entries into it. Otherwise a `peek` at
    /// a few distant deadlines would send every nearer one to the heap until their time came.
    fn rebuild_early<T>(&mut self, slab: &Slab<T>) {
        let Some(early) = &mut self.early else {
            return;
        };
        let mut rebuilt = Levels::new(0);
        for index in self.heap.drain(slab).chain(early.indices(slab)) {
            rebuilt.insert(slab, index, slab.entry(index).deadline);
        }
        **early = rebuilt;
    }

    /// Switches to `Mode::Levels`, and moves every entry from the heap to the slots, in order.
    fn start_levels<T>(&mut self, slab: &Slab<T>, now: u64) {
        // The cursor must start at or before every deadline.
        let is_past = |index| slab.entry(index).deadline < now;
        let has_past = self.heap.first().is_some_and(is_past);
        self.main.set_cursor(if has_past { 0 } else { now });
        self.mode = Mode::Levels;
        for index in self.heap.drain(slab) {
            self.main.insert(slab, index, slab.entry(index).deadline);
        }
        self.heap.shrink_to_fit();
    }

    /// Removes the record that `schedule` added.
    #[inline(always)]
    pub fn unschedule<T>(&mut self, slab: &Slab<T>, position: u32, deadline: u64) {
        if deadline >= self.main.cursor() {
            self.main.erase(position);
        } else {
            self.unschedule_before_cursor(slab, position, deadline);
        }
    }

    #[cold]
    #[inline(never)]
    fn unschedule_before_cursor<T>(&mut self, slab: &Slab<T>, position: u32, deadline: u64) {
        match self.levels_for(deadline) {
            Some(levels) => levels.erase(position),
            None => self.heap.remove(slab, position),
        }
    }

    /// `None` if an entry with this deadline is in the heap.
    #[inline(always)]
    fn levels_for(&mut self, deadline: u64) -> Option<&mut Levels> {
        if deadline >= self.main.cursor() {
            return Some(&mut self.main);
        }
        self.early
            .as_deref_mut()
            .filter(|early| deadline >= early.cursor())
    }

    /// `early`, if it may have entries.
    #[inline(always)]
    fn early_in_use(early: &mut Option<Box<Levels>>) -> Option<&mut Levels> {
        early
            .as_deref_mut()
            .filter(|early| early.may_have_entries())
    }

    /// The usual case of a pop: takes the front of a run, if that is the next entry and is due.
    #[inline(always)]
    pub fn try_pop<T>(&mut self, slab: &mut Slab<T>, now: u64) -> Option<(Key, Entry<T>)> {
        if self.heap.len() > 0 {
            return None;
        }
        let run = &mut Self::early_in_use(&mut self.early)
            .unwrap_or(&mut self.main)
            .run;
        let record = run.front().filter(|record| record.deadline <= now)?;
        let taken = slab.remove_if(record.index, |entry| record.names(entry))?;
        run.pop();
        Some(taken)
    }

    /// Removes the record of the next entry if it is due, and returns its index.
    #[inline(never)]
    pub fn pop_due<T>(
        &mut self,
        slab: &Slab<T>,
        now: u64,
        budget: &mut WorkBudget,
    ) -> Result<u32, NotYet> {
        if let Mode::HeapOnly { now: last_seen } = &mut self.mode {
            *last_seen = now;
        } else if slab.len() == 0 {
            // With no entries left, the wheel's time may move either way.
            self.main.restart_if_empty(slab, now);
        }
        if let Some(index) = self.heap.first() {
            let deadline = slab.entry(index).deadline;
            if deadline > now {
                return Err(NotYet::Until(deadline));
            }
            self.heap.remove(slab, 0);
            return Ok(index);
        }
        self.in_first_levels(|levels| {
            let index = levels.first_due(slab, now, budget)?;
            levels.run.pop();
            Ok(index)
        })
    }

    /// The index of the entry that comes out next, due or not. It sorts only if it must.
    #[inline]
    pub fn first<T>(&mut self, slab: &Slab<T>, mut budget: WorkBudget) -> Result<u32, NotYet> {
        match self.heap.first() {
            Some(index) => Ok(index),
            None => self.in_first_levels(|levels| levels.first(slab, &mut budget)),
        }
    }

    /// Looks in `early`, and in `main` if that is empty.
    #[inline(always)]
    fn in_first_levels(
        &mut self,
        mut find: impl FnMut(&mut Levels) -> Result<u32, NotYet>,
    ) -> Result<u32, NotYet> {
        match Self::early_in_use(&mut self.early).map(&mut find) {
            None | Some(Err(NotYet::Empty)) => find(&mut self.main),
            Some(found) => found,
        }
    }

    pub fn reserve(&mut self, additional: usize) {
        if additional > HEAP_ONLY_MAX_ENTRIES {
            self.main.blocks.reserve(additional);
        }
    }

    pub fn clear(&mut self) {
        self.main.clear();
        self.early = None;
        self.heap.clear();
    }

    /// Schedules every entry afresh, in one set of levels with no gaps. Meanwhile `shrink` may move
    /// entries in the slab.
    pub fn rebuild<T>(&mut self, slab: &mut Slab<T>, shrink: impl FnOnce(&mut Slab<T>)) {
        let mut cursor = match self.mode {
            Mode::HeapOnly { now } => now,
            Mode::Levels => self.main.cursor(),
        };
        let mut keys = Vec::with_capacity(slab.len());
        let levels = self
            .early
            .as_deref_mut()
            .into_iter()
            .chain([&mut self.main]);
        let in_levels = levels.flat_map(|levels| levels.indices(slab));
        for index in self.heap.drain(slab).chain(in_levels) {
            cursor = cursor.min(slab.entry(index).deadline);
            keys.push(slab.key(index));
        }
        *self = Self::starting_at(cursor);
        shrink(slab);
        for key in &keys {
            let index = slab.find(key).expect("a live key");
            self.schedule(slab, index, slab.entry(index).deadline);
        }
    }
}

#[cfg(test)]
impl Order {
    /// Returns how many entries are in the heap, in `early` and in `main`.
    pub fn check<T>(&mut self, slab: &Slab<T>) -> [usize; 3] {
        let in_early = (self.early.as_mut()).map_or(Vec::new(), |early| early.check(slab));
        assert!(in_early.iter().all(|&tick| tick < self.main.cursor()));
        let heap_end = self.early.as_ref().map_or(u64::MAX, |early| early.cursor());
        [
            self.heap.check(slab, heap_end.min(self.main.cursor())),
            in_early.len(),
            self.main.check(slab).len(),
        ]
    }

    pub fn levels(&self) -> impl Iterator<Item = &Levels> {
        std::iter::once(&self.main).chain(self.early.as_deref())
    }
}
