//! Values at stable indices, each with a note of its place in the structure.

/// Names no node.
pub const NIL: u32 = u32::MAX;

pub struct Pool<P> {
    nodes: Vec<Node<P>>,
    first_free: u32,
}

struct Node<P> {
    /// In a free node, the index of the next free one.
    value: u64,
    place: P,
}

impl<P: Copy> Pool<P> {
    pub fn new() -> Self {
        Self {
            nodes: Vec::new(),
            first_free: NIL,
        }
    }

    #[inline]
    pub fn insert(&mut self, value: u64, place: P) -> u32 {
        let (node, index) = (Node { value, place }, self.first_free);
        if index == NIL {
            self.nodes.push(node);
            return self.nodes.len() as u32 - 1;
        }
        self.first_free = std::mem::replace(&mut self.nodes[index as usize], node).value as u32;
        index
    }

    #[inline]
    pub fn remove(&mut self, index: u32) -> (u64, P) {
        let node = &mut self.nodes[index as usize];
        let next_free = std::mem::replace(&mut self.first_free, index);
        (
            std::mem::replace(&mut node.value, next_free.into()),
            node.place,
        )
    }

    #[inline]
    pub fn place(&mut self, index: u32) -> &mut P {
        &mut self.nodes[index as usize].place
    }
}
