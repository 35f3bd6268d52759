//! A binary min-heap that tracks positions, so that a cancel frees its entry at once.

use super::pool::Pool;
use crate::cores::timers::{Sleeping, Timers};

pub struct MinHeap {
    /// Deadlines and keys.
    heap: Vec<(u64, u32)>,
    pool: Pool<usize>,
}

impl MinHeap {
    fn put(&mut self, at: usize, record: (u64, u32)) {
        self.heap[at] = record;
        *self.pool.place(record.1) = at;
    }

    fn sift_up(&mut self, mut hole: usize, record: (u64, u32)) {
        while hole > 0 && self.heap[(hole - 1) / 2].0 > record.0 {
            self.put(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        self.put(hole, record);
    }

    /// Going all the way down, then up, saves a comparison per level that is hard to predict.
    fn sink_to_leaf(&mut self, mut hole: usize) -> usize {
        while let Some([left, right]) = self.heap.get(2 * hole + 1..2 * hole + 3) {
            let child = 2 * hole + 1 + usize::from(right.0 < left.0);
            self.put(hole, self.heap[child]);
            hole = child;
        }
        if let Some(&only_child) = self.heap.get(2 * hole + 1) {
            self.put(hole, only_child);
            return 2 * hole + 1;
        }
        hole
    }
}

impl Timers for MinHeap {
    type Key = u32;
    type Time = u64;

    fn new(_: u64) -> Self {
        Self {
            heap: Vec::new(),
            pool: Pool::new(),
        }
    }

    fn time(&self, tick: u64) -> u64 {
        tick
    }

    #[inline]
    fn insert(&mut self, deadline: u64, value: u64) -> u32 {
        let at = self.heap.len();
        let key = self.pool.insert(value, at);
        self.heap.push((deadline, key));
        self.sift_up(at, (deadline, key));
        key
    }

    #[inline]
    fn cancel(&mut self, key: u32) -> u64 {
        let (value, hole) = self.pool.remove(key);
        let last = self.heap.pop().expect("the key is live");
        if hole < self.heap.len() {
            let leaf = self.sink_to_leaf(hole);
            self.sift_up(leaf, last);
        }
        value
    }
}

impl Sleeping for MinHeap {
    #[inline]
    fn wake(&mut self, mut emit: impl FnMut(u64)) -> u64 {
        let now = self.heap[0].0;
        while let Some(&(_, key)) = self.heap.first().filter(|first| first.0 == now) {
            emit(self.cancel(key));
        }
        now
    }
}
