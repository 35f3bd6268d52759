//! Entries whose deadline is behind the cursor, where the levels have no slot for them, and all
//! the entries of a wheel that has never held more than a few.

use super::slab::Slab;

/// Every move also writes to the slab, so a shallow tree pays.
const ARITY: usize = 4;

#[derive(Clone, Copy)]
struct Node {
    deadline: u64,
    arrival: u64,
    index: u32,
}

impl Node {
    #[inline]
    fn rank(&self) -> u128 {
        u128::from(self.deadline) << 64 | u128::from(self.arrival)
    }
}

/// A min-heap that keeps each entry's `position` current, so that removal leaves nothing behind.
#[derive(Default)]
pub(super) struct Overdue {
    nodes: Vec<Node>,
    arrivals: u64,
}

impl Overdue {
    /// The index of the entry that comes out first.
    #[inline]
    pub fn first(&self) -> Option<u32> {
        self.nodes.first().map(|node| node.index)
    }

    pub fn push<T>(&mut self, slab: &mut Slab<T>, index: u32, deadline: u64) {
        self.arrivals += 1;
        let node = Node {
            deadline,
            arrival: self.arrivals,
            index,
        };
        self.nodes.push(node);
        self.settle(slab, self.nodes.len() - 1, node);
    }

    #[cold]
    #[inline(never)]
    pub fn remove<T>(&mut self, slab: &mut Slab<T>, position: u32) {
        let last = self.nodes.pop().expect("a live position");
        if (position as usize) < self.nodes.len() {
            self.settle(slab, position as usize, last);
        }
    }

    /// Fills `hole` with `node`, moving it up or down to where it belongs.
    fn settle<T>(&mut self, slab: &mut Slab<T>, mut hole: usize, node: Node) {
        while hole > 0 && node.rank() < self.nodes[(hole - 1) / ARITY].rank() {
            let parent = (hole - 1) / ARITY;
            self.place(slab, hole, self.nodes[parent]);
            hole = parent;
        }
        while let Some(child) = (hole * ARITY + 1..self.nodes.len())
            .take(ARITY)
            .min_by_key(|&child| self.nodes[child].rank())
            .filter(|&child| self.nodes[child].rank() < node.rank())
        {
            self.place(slab, hole, self.nodes[child]);
            hole = child;
        }
        self.place(slab, hole, node);
    }

    #[inline]
    fn place<T>(&mut self, slab: &mut Slab<T>, position: usize, node: Node) {
        self.nodes[position] = node;
        slab.entry_mut(node.index).position = position as u32;
    }

    pub fn set_record(&mut self, position: u32, index: u32) {
        self.nodes[position as usize].index = index;
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
    }

    pub fn shrink_to_fit(&mut self) {
        self.nodes.shrink_to_fit();
    }
}

#[cfg(test)]
impl Overdue {
    /// Returns how many entries it holds.
    pub fn check<T>(&self, slab: &Slab<T>, cursor: u64) -> usize {
        for (position, node) in self.nodes.iter().enumerate() {
            let entry = slab.entry(node.index);
            assert_eq!(entry.position as usize, position);
            assert_eq!(entry.deadline, node.deadline);
            assert!(node.deadline < cursor);
            assert!(position == 0 || self.nodes[(position - 1) / ARITY].rank() < node.rank());
        }
        self.nodes.len()
    }
}
