//! Storage for what the slots hold: each slot has a chain of fixed-size blocks from one pool.
//!
//! A *record* is the slab index of one entry, and its *position* is `block * BLOCK + offset`. Each
//! block has a mask with one bit for each live record, so a cancel clears a bit in a small array
//! and never touches the records. Slots are arrays rather than linked lists so that the CPU can
//! fetch many of their entries at once.

use super::slot_id::SlotId;
use crate::chunked::Chunked;

/// Records in a block: one for each bit of its `live` word.
pub(super) const BLOCK: u32 = 64;

/// No block, or no position.
pub(super) const NONE: u32 = u32::MAX;

/// One slot's blocks, in order of arrival. Each holds at least one live record.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub head: u32,
    /// The position written last. `NONE + 1` wraps to 0, a block boundary, so `next_position` needs
    /// only one test for both an empty chain and a full last block.
    last: u32,
    /// How many blocks the chain has.
    pub blocks: u32,
}

impl Chain {
    pub const EMPTY: Self = Self {
        head: NONE,
        last: NONE,
        blocks: 0,
    };

    /// Where the next record goes, unless it needs a new block.
    #[inline]
    pub fn next_position(&self) -> Option<u32> {
        Some(self.last.wrapping_add(1)).filter(|next| !next.is_multiple_of(BLOCK))
    }
}

/// A block's neighbours in its chain, and the slot that the chain belongs to.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
    owner: SlotId,
}

struct Block {
    records: [u32; BLOCK as usize],
    links: Links,
}

/// The pool.
#[derive(Default)]
pub(super) struct Blocks {
    blocks: Chunked<Block>,
    /// Each block's mask. They are kept apart so that they stay in the cache.
    live: Chunked<u64>,
    /// The head of the list of unused blocks, which continues through `Links::next`.
    first_free: Option<u32>,
}

impl Blocks {
    /// Blocks in the pool, free ones included.
    pub fn len(&self) -> u32 {
        self.live.len() as u32
    }

    #[inline]
    pub fn has_free_block(&self) -> bool {
        self.first_free.is_some()
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        self.live.clear();
        self.first_free = None;
    }

    pub fn reserve(&mut self, records: usize) {
        let blocks = records.div_ceil(BLOCK as usize);
        self.blocks.reserve(blocks);
        self.live.reserve(blocks);
    }

    pub fn shrink_to_fit(&mut self) {
        self.blocks.shrink_to_fit();
        self.live.shrink_to_fit();
    }

    /// Adds a block to the end of `chain`, and returns its first position.
    pub fn extend(&mut self, chain: &mut Chain, owner: SlotId) -> u32 {
        let previous = if chain.blocks == 0 {
            NONE
        } else {
            chain.last / BLOCK
        };
        let links = Links {
            previous,
            next: NONE,
            owner,
        };
        let block = match self.first_free {
            Some(block) => {
                let next = std::mem::replace(&mut self.blocks[block as usize].links, links).next;
                self.first_free = (next != NONE).then_some(next);
                block
            }
            None => self.grow(links),
        };
        match previous {
            NONE => chain.head = block,
            _ => self.blocks[previous as usize].links.next = block,
        }
        chain.blocks += 1;
        block * BLOCK
    }

    #[cold]
    fn grow(&mut self, links: Links) -> u32 {
        let block = self.len();
        assert!(block < NONE / BLOCK, "max entries exceeded");
        let records = [0; BLOCK as usize];
        self.blocks.push(Block { records, links });
        self.live.push(0);
        block
    }

    /// Writes the chain's next record, at a position from `extend` or `next_position`.
    #[inline(always)]
    pub fn append(&mut self, chain: &mut Chain, position: u32, index: u32) {
        chain.last = position;
        self.set_record(position, index);
        self.live[(position / BLOCK) as usize] |= 1 << (position % BLOCK);
    }

    /// Marks a record as removed. Returns `true` if that emptied its block, which the caller must
    /// then release.
    #[inline(always)]
    pub fn erase(&mut self, position: u32) -> bool {
        let live = &mut self.live[(position / BLOCK) as usize];
        *live &= !(1 << (position % BLOCK));
        *live == 0
    }

    /// As `erase`, for the first `count` live records of a block.
    #[inline]
    pub fn erase_first(&mut self, block: u32, count: usize) -> bool {
        let live = &mut self.live[block as usize];
        (0..count).for_each(|_| *live &= *live - 1);
        *live == 0
    }

    /// Takes a block out of its chain, with whatever records it still has.
    pub fn release(&mut self, chain: &mut Chain, block: u32) {
        let Links { previous, next, .. } = self.blocks[block as usize].links;
        match previous {
            NONE => chain.head = next,
            _ => self.blocks[previous as usize].links.next = next,
        }
        match (previous, next) {
            (NONE, NONE) => chain.last = NONE,
            (_, NONE) => chain.last = previous * BLOCK + BLOCK - 1,
            _ => self.blocks[next as usize].links.previous = previous,
        }
        chain.blocks -= 1;
        self.live[block as usize] = 0;
        self.blocks[block as usize].links.next = self.first_free.replace(block).unwrap_or(NONE);
    }

    /// The block after `block`, if the two hold at most `limit` live records together. Never
    /// returns the last block of a chain, which is still being appended to.
    pub fn sparse_neighbour(&self, block: u32, limit: u32) -> Option<u32> {
        let next = self.next(block)?;
        let records =
            self.live[block as usize].count_ones() + self.live[next as usize].count_ones();
        (records <= limit && self.next(next).is_some()).then_some(next)
    }

    /// Packs the records of `block` and then `next` into `block`. The caller releases `next`.
    pub fn merge(&mut self, block: u32, next: u32, mut on_move: impl FnMut(u32, u32)) {
        let mut count = 0;
        for from in self.positions(block).chain(self.positions(next)) {
            let (index, to) = (self.record(from), block * BLOCK + count);
            self.set_record(to, index);
            on_move(index, to);
            count += 1;
        }
        self.live[block as usize] = u64::MAX >> (BLOCK - count);
    }

    #[inline]
    pub fn owner(&self, block: u32) -> SlotId {
        self.blocks[block as usize].links.owner
    }

    #[inline]
    fn next(&self, block: u32) -> Option<u32> {
        Some(self.blocks[block as usize].links.next).filter(|&next| next != NONE)
    }

    #[inline(always)]
    pub fn record(&self, position: u32) -> u32 {
        self.blocks[(position / BLOCK) as usize].records[(position % BLOCK) as usize]
    }

    #[inline(always)]
    pub fn set_record(&mut self, position: u32, index: u32) {
        self.blocks[(position / BLOCK) as usize].records[(position % BLOCK) as usize] = index;
    }

    pub fn is_live(&self, position: u32) -> bool {
        let live = self.live.get((position / BLOCK) as usize);
        live.is_some_and(|live| live >> (position % BLOCK) & 1 == 1)
    }

    /// The first live position of a chain that is not empty.
    #[inline(always)]
    pub fn front(&self, chain: &Chain) -> u32 {
        chain.head * BLOCK + self.live[chain.head as usize].trailing_zeros()
    }

    /// A block's live positions, in order.
    #[inline]
    pub fn positions(&self, block: u32) -> impl Iterator<Item = u32> + use<> {
        let mut live = self.live[block as usize];
        std::iter::from_fn(move || {
            let offset = (live != 0).then(|| live.trailing_zeros())?;
            live &= live - 1;
            Some(block * BLOCK + offset)
        })
    }

    /// A chain's slab indices, in order.
    #[inline]
    pub fn indices(&self, chain: &Chain) -> impl Iterator<Item = u32> + use<'_> {
        self.walk(chain).flat_map(|block| self.indices_in(block))
    }

    /// A block's slab indices, in order.
    #[inline]
    pub fn indices_in(&self, block: u32) -> impl Iterator<Item = u32> + use<'_> {
        let records = &self.blocks[block as usize].records;
        self.positions(block)
            .map(|position| records[(position % BLOCK) as usize])
    }

    /// Packs `indices` into the blocks of `chain`, in place of its records, and tells `on_move` each
    /// new position. There must be at least one, and no more than the chain had.
    #[inline]
    pub fn rewrite(
        &mut self,
        chain: &mut Chain,
        mut indices: impl ExactSizeIterator<Item = u32>,
        mut on_move: impl FnMut(u32, u32),
    ) {
        let mut block = chain.head;
        let count = loop {
            let count = indices.len().min(BLOCK as usize) as u32;
            self.live[block as usize] = u64::MAX >> (BLOCK - count);
            let Block { records, links } = &mut self.blocks[block as usize];
            for ((record, position), index) in
                records.iter_mut().zip(block * BLOCK..).zip(&mut indices)
            {
                *record = index;
                on_move(index, position);
            }
            if indices.len() == 0 {
                break count;
            }
            block = links.next;
        };
        while let Some(unused) = self.next(block) {
            self.release(chain, unused);
        }
        chain.last = block * BLOCK + count - 1;
    }

    #[inline]
    fn walk(&self, chain: &Chain) -> impl Iterator<Item = u32> + use<'_> {
        let head = (chain.blocks > 0).then_some(chain.head);
        std::iter::successors(head, |&block| self.next(block))
    }
}

#[cfg(test)]
impl Blocks {
    pub fn check_chain(&self, chain: &Chain, owner: SlotId) {
        let mut previous = NONE;
        for block in self.walk(chain) {
            assert_ne!(self.live[block as usize], 0);
            assert_eq!(self.blocks[block as usize].links.previous, previous);
            assert_eq!(self.owner(block), owner);
            previous = block;
        }
        assert_eq!(self.walk(chain).count(), chain.blocks as usize);
        assert_eq!(previous, chain.last / BLOCK);
        assert!(self.positions(previous).all(|at| at <= chain.last));
    }

    pub fn check_free_list(&self, blocks_in_chains: u32) {
        let free = std::iter::successors(self.first_free, |&block| self.next(block));
        let free = free.inspect(|&block| assert_eq!(self.live[block as usize], 0));
        assert_eq!(free.count() as u32 + blocks_in_chains, self.len());
    }
}
