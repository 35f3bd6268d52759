//! The heap that orders the entries which are in no slot: all those of a very small wheel, and any
//! that are before both cursors.

use super::slab::Slab;
use crate::chunked::Chunked;

/// Children per node. Moving a node also updates its entry in the slab, so a shallower tree than a
/// binary one is faster.
const ARITY: usize = 4;

#[derive(Clone, Copy, Default)]
struct Node {
    deadline: u64,
    /// Breaks ties between equal deadlines, in the order of insert.
    arrival: u64,
    index: u32,
}

impl Node {
    #[inline]
    fn sort_key(&self) -> u128 {
        u128::from(self.deadline) << 64 | u128::from(self.arrival)
    }
}

/// A min-heap that writes each node's position to its slab entry, so that any entry can be removed
/// at once, with no tombstone.
#[derive(Default)]
pub(super) struct Heap {
    nodes: Chunked<Node>,
    arrivals: u64,
}

impl Heap {
    /// The index of the entry that comes out first.
    #[inline]
    pub fn first(&self) -> Option<u32> {
        (self.nodes.len() > 0).then(|| self.nodes[0].index)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// How many entries it has ever been given.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn push<T>(&mut self, slab: &Slab<T>, index: u32, deadline: u64) {
        self.arrivals += 1;
        let node = Node {
            deadline,
            arrival: self.arrivals,
            index,
        };
        self.nodes.push(node);
        self.sift(slab, self.nodes.len() - 1, node);
    }

    #[cold]
    #[inline(never)]
    pub fn remove<T>(&mut self, slab: &Slab<T>, position: u32) {
        let last = self.nodes.pop().expect("a live position");
        if (position as usize) < self.nodes.len() {
            self.sift(slab, position as usize, last);
        }
    }

    /// Fills `hole` with `node`, moving it up or down to where it belongs.
    fn sift<T>(&mut self, slab: &Slab<T>, mut hole: usize, node: Node) {
        while hole > 0 && node.sort_key() < self.nodes[(hole - 1) / ARITY].sort_key() {
            let parent = (hole - 1) / ARITY;
            self.place(slab, hole, self.nodes[parent]);
            hole = parent;
        }
        while let Some(child) = (hole * ARITY + 1..self.nodes.len())
            .take(ARITY)
            .min_by_key(|&child| self.nodes[child].sort_key())
            .filter(|&child| self.nodes[child].sort_key() < node.sort_key())
        {
            self.place(slab, hole, self.nodes[child]);
            hole = child;
        }
        self.place(slab, hole, node);
    }

    #[inline]
    fn place<T>(&mut self, slab: &Slab<T>, position: usize, node: Node) {
        self.nodes[position] = node;
        slab.entry(node.index).set_position(position as u32);
    }

    /// Takes out the indices, in order.
    pub fn drain<T>(&mut self, slab: &Slab<T>) -> impl Iterator<Item = u32> {
        std::iter::from_fn(|| self.first().inspect(|_| self.remove(slab, 0)))
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
    }

    pub fn shrink_to_fit(&mut self) {
        self.nodes.shrink_to_fit();
    }
}

#[cfg(test)]
impl Heap {
    /// Returns how many entries it holds.
    pub fn check<T>(&self, slab: &Slab<T>, cursor: u64) -> usize {
        for (position, node) in self.nodes.iter().enumerate() {
            let entry = slab.entry(node.index);
            assert_eq!(entry.position() as usize, position);
            assert_eq!(entry.deadline, node.deadline);
            assert!(node.deadline < cursor);
            assert!(
                position == 0 || self.nodes[(position - 1) / ARITY].sort_key() < node.sort_key()
            );
        }
        self.nodes.len()
    }
}
