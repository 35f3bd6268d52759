//! The order of the entries: which structure holds each deadline, and which has the first.
//!
//! A set of levels cannot hold a deadline that is before its cursor. Such deadlines go to a second
//! set, whose cursor starts at 0, so that an overdue backlog is as quick as any other load. What is
//! before that cursor too goes to a heap. So the heap comes out first, then `early`, then `main`.

use super::heap::Heap;
use super::levels::{Front, Levels};
use super::slab::Slab;
use super::step::{NotYet, SortBuffers, WorkBudget};

/// Up to this many entries, the heap alone is used: a level would cost 2.5 KB.
const HEAP_ONLY_MAX_ENTRIES: usize = 8;
/// After each run of this many entries into the heap, `early` is rebuilt to take them, if the two
/// hold no more than `REBUILD_MAX_ENTRIES` together.
const REBUILD_EVERY: u64 = 64;
const REBUILD_MAX_ENTRIES: usize = 2_048;

pub(super) struct Order {
    main: Levels,
    early: Option<Box<Levels>>,
    heap: Heap,
    sort_buffers: Option<Box<SortBuffers>>,
    mode: Mode,
}

/// Whether a wheel uses its levels yet. It changes once, from `HeapOnly` to `Levels`.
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
            sort_buffers: None,
            mode: Mode::HeapOnly { now },
        }
    }

    /// The usual case of `schedule`, which needs no new block and moves no other record. It returns
    /// the position for the caller to store, which saves finding the entry again.
    #[inline(always)]
    pub fn try_schedule(&mut self, index: u32, deadline: u64) -> Option<u32> {
        if deadline >= self.main.cursor {
            self.main.try_insert(index, deadline)
        } else {
            self.try_schedule_early(index, deadline)
        }
    }

    #[inline(never)]
    fn try_schedule_early(&mut self, index: u32, deadline: u64) -> Option<u32> {
        self.levels_for(deadline)?.try_insert(index, deadline)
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
        if deadline < self.main.cursor && slab.len() == 1 {
            self.main.rewind();
        }
        if deadline >= self.main.cursor {
            return self.main.insert(slab, index, deadline);
        }
        let early = self.early.get_or_insert_with(|| Box::new(Levels::new(0)));
        if deadline < early.cursor && early.is_empty() && self.heap.first().is_none() {
            early.rewind();
        }
        if deadline >= early.cursor {
            return early.insert(slab, index, deadline);
        }
        self.heap.push(slab, index, deadline);
        if self.heap.arrivals().is_multiple_of(REBUILD_EVERY)
            && let Some(room) = REBUILD_MAX_ENTRIES.checked_sub(self.heap.len())
            && early.indices().nth(room).is_none()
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
        while let Some(index) = self.heap.first() {
            self.heap.remove(slab, 0);
            rebuilt.insert(slab, index, slab.entry(index).deadline);
        }
        for index in early.indices() {
            rebuilt.insert(slab, index, slab.entry(index).deadline);
        }
        **early = rebuilt;
    }

    /// Switches to `Mode::Levels`, and moves every entry from the heap to the slots, in order.
    fn start_levels<T>(&mut self, slab: &Slab<T>, now: u64) {
        // The cursor must start at or before every deadline.
        let is_past = |index| slab.entry(index).deadline < now;
        self.main.cursor = if self.heap.first().is_some_and(is_past) {
            0
        } else {
            now
        };
        self.mode = Mode::Levels;
        while let Some(index) = self.heap.first() {
            self.heap.remove(slab, 0);
            self.main.insert(slab, index, slab.entry(index).deadline);
        }
        self.heap.shrink_to_fit();
    }

    /// Removes the record that `schedule` added.
    #[inline(always)]
    pub fn unschedule<T>(&mut self, slab: &Slab<T>, position: u32, deadline: u64) {
        if deadline >= self.main.cursor {
            self.main.erase(position);
        } else {
            self.unschedule_before_cursor(slab, position, deadline);
        }
    }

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
        if deadline >= self.main.cursor {
            return Some(&mut self.main);
        }
        self.early
            .as_deref_mut()
            .filter(|early| deadline >= early.cursor)
    }

    /// The entry that comes out next, if no sorting is needed first.
    #[inline(always)]
    pub fn front(&self) -> Option<Front> {
        if let Some(index) = self.heap.first() {
            return Some(Front { index, position: 0 });
        }
        let early = self.early.as_deref().filter(|early| !early.is_empty());
        early.unwrap_or(&self.main).front()
    }

    /// The levels that have the entry which comes out next. `None` if the heap has it.
    #[inline]
    pub fn first_levels(&mut self) -> Option<&mut Levels> {
        let early = self.early.as_deref_mut().filter(|early| !early.is_empty());
        (self.heap.first().is_none()).then(|| early.unwrap_or(&mut self.main))
    }

    /// The entry that comes out next, due or not. It sorts only if it must.
    #[inline]
    pub fn first<T>(&mut self, slab: &Slab<T>, mut budget: WorkBudget) -> Result<Front, NotYet> {
        if let Some(front) = self.front() {
            return Ok(front);
        }
        let early = self.early.as_deref_mut().filter(|early| !early.is_empty());
        let levels = early.unwrap_or(&mut self.main);
        match levels.known_earliest() {
            Some(front) => Ok(front),
            None => levels.prepare_front(slab, u64::MAX, &mut budget, &mut self.sort_buffers),
        }
    }

    /// The entry that comes out next, if it is due.
    #[inline(never)]
    pub fn first_due<T>(
        &mut self,
        slab: &Slab<T>,
        now: u64,
        budget: &mut WorkBudget,
    ) -> Result<Front, NotYet> {
        if let Mode::HeapOnly { now: last_seen } = &mut self.mode {
            *last_seen = now;
        } else if slab.len() == 0 {
            // With no entries left, the wheel's time may move either way.
            self.main.rewind();
            self.main.cursor = now;
        }
        if let Some(index) = self.heap.first() {
            let deadline = slab.entry(index).deadline;
            return (deadline <= now)
                .then_some(Front { index, position: 0 })
                .ok_or(NotYet::Until(deadline));
        }
        let early = self.early.as_deref_mut().filter(|early| !early.is_empty());
        let levels = early.unwrap_or(&mut self.main);
        levels.prepare_front(slab, now, budget, &mut self.sort_buffers)
    }

    /// Points a record at the new index of an entry that the slab has moved.
    pub fn set_record(&mut self, position: u32, deadline: u64, index: u32) {
        match self.levels_for(deadline) {
            Some(levels) => levels.blocks.set_record(position, index),
            None => self.heap.set_record(position, index),
        }
    }

    pub fn reserve(&mut self, additional: usize) {
        self.main.blocks.reserve(additional);
    }

    pub fn clear(&mut self) {
        self.main.clear();
        self.early = None;
        self.heap.clear();
    }

    pub fn shrink_to_fit<T>(&mut self, slab: &Slab<T>) {
        self.main.repack(slab);
        self.rebuild_early(slab);
        self.early.take_if(|early| early.is_empty());
        if let Some(early) = &mut self.early {
            early.repack(slab);
        }
        self.heap.shrink_to_fit();
        self.sort_buffers = None;
    }
}

#[cfg(test)]
impl Order {
    /// Returns how many entries are in the heap, in `early` and in `main`.
    pub fn check<T>(&self, slab: &Slab<T>) -> [usize; 3] {
        let before_main = self.main.cursor.checked_sub(1);
        let early = self.early.as_ref();
        let heap_end = early
            .map_or(u64::MAX, |early| early.cursor)
            .min(self.main.cursor);
        [
            self.heap.check(slab, heap_end),
            early.map_or(0, |early| early.check(slab, before_main)),
            self.main.check(slab, Some(u64::MAX)),
        ]
    }

    pub fn is_cascading(&self) -> bool {
        let mut levels = std::iter::once(&self.main).chain(self.early.as_deref());
        levels.any(|levels| levels.cascade_source().is_some())
    }

    pub fn blocks(&self) -> u32 {
        self.main.blocks.len()
    }
}
