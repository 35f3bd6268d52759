//! Storage for what the slots hold: each slot has a chain of fixed-size blocks from one pool.
//!
//! A *record* is the slab index of one entry, and its *position* is `block * BLOCK + offset`. Each
//! block has a mask with one bit for each record, so a cancel clears a bit in a small array and
//! never touches the records. A new block's mask starts full, so an append never touches the mask.
//! Slots are arrays rather than linked lists so that the CPU can fetch many of their entries at once.

use super::slot_id::SlotId;

/// Records in a block: one for each bit of its mask.
pub(super) const BLOCK: u32 = 64;
/// Blocks in one allocation, of about 2 KB: an append then waits for one fresh page of memory at most.
const PAGE_BLOCKS: usize = 8;
const PAGE_RECORDS: usize = PAGE_BLOCKS * BLOCK as usize;
/// Masks in one allocation. They are kept apart from the records so that they stay in the cache.
const PAGE_MASKS: usize = 256;
/// The last page of masks is never allocated, so positions in it can stand for other things.
const MAX_BLOCKS: u32 = u32::MAX / BLOCK + 1 - PAGE_MASKS as u32;

/// No block, or no position.
pub(super) const NONE: u32 = u32::MAX;

/// One slot's blocks, in order of arrival. Each has a live record, except perhaps a last block that
/// is not full: the bits of its unwritten records keep its mask from reaching zero.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub head: u32,
    /// The position after the one written last. A multiple of `BLOCK` means that an append needs a
    /// new block, because the chain is empty or its last block is full.
    end: u32,
    /// How many blocks the chain has.
    pub blocks: u32,
}

impl Chain {
    pub const EMPTY: Self = Self {
        head: NONE,
        end: 0,
        blocks: 0,
    };

    fn tail(&self) -> u32 {
        self.end.checked_sub(1).map_or(NONE, |last| last / BLOCK)
    }
}

/// A block's neighbours in its chain, and the slot that the chain belongs to.
#[derive(Clone, Copy, Default)]
struct Links {
    previous: u32,
    next: u32,
    owner: SlotId,
}

struct Page {
    records: [u32; PAGE_RECORDS],
    links: [Links; PAGE_BLOCKS],
}

/// The pool.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "growth must not copy the pages")]
pub(super) struct Blocks {
    pages: Vec<Box<Page>>,
    masks: Vec<Box<[u64; PAGE_MASKS]>>,
    /// Blocks that have been used, free ones included.
    len: u32,
    /// The head of the list of free blocks, which continues through `Links::next`.
    first_free: Option<u32>,
}

impl Blocks {
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn has_free_block(&self) -> bool {
        self.first_free.is_some()
    }

    pub fn clear(&mut self) {
        (self.len, self.first_free) = (0, None);
    }

    pub fn reserve(&mut self, records: usize) {
        let blocks = self.len as usize + records.div_ceil(BLOCK as usize);
        let blocks = blocks.min(MAX_BLOCKS as usize);
        while self.pages.len() * PAGE_BLOCKS < blocks {
            self.pages.push(Box::new(Page {
                records: [0; PAGE_RECORDS],
                links: Default::default(),
            }));
        }
        while self.masks.len() * PAGE_MASKS < blocks {
            self.masks.push(Box::new([0; PAGE_MASKS]));
        }
    }

    /// Adds a record to `chain` and returns its position, unless that needs a new block.
    #[inline(always)]
    pub fn try_append(&mut self, chain: &mut Chain, index: u32) -> Option<u32> {
        let position = Some(chain.end).filter(|end| !end.is_multiple_of(BLOCK))?;
        self.set_record(position, index);
        chain.end += 1;
        Some(position)
    }

    /// Adds a block with one record to `chain`, and returns that record's position.
    #[inline]
    pub fn append_block(&mut self, chain: &mut Chain, owner: SlotId, index: u32) -> u32 {
        let (previous, block) = (chain.tail(), self.allocate());
        *self.links_mut(block) = Links {
            previous,
            next: NONE,
            owner,
        };
        match previous {
            NONE => chain.head = block,
            _ => self.links_mut(previous).next = block,
        }
        *self.mask_mut(block) = u64::MAX;
        self.set_record(block * BLOCK, index);
        (chain.end, chain.blocks) = (block * BLOCK + 1, chain.blocks + 1);
        block * BLOCK
    }

    #[inline]
    fn allocate(&mut self) -> u32 {
        if let Some(block) = self.first_free {
            self.first_free = self.next(block);
            return block;
        }
        if (self.len as usize).is_multiple_of(PAGE_BLOCKS) {
            assert!(self.len < MAX_BLOCKS, "max entries exceeded");
            self.reserve(1);
        }
        self.len += 1;
        self.len - 1
    }

    /// Marks a record as removed, if `position` is in a block. Returns `true` if that emptied the
    /// block, which the caller must then release.
    #[inline(always)]
    pub fn erase(&mut self, position: u32) -> bool {
        let block = (position / BLOCK) as usize;
        let Some(masks) = self.masks.get_mut(block / PAGE_MASKS) else {
            return false;
        };
        let mask = &mut masks[block % PAGE_MASKS];
        *mask &= !(1 << (position % BLOCK));
        *mask == 0
    }

    /// Takes a block out of its chain, with whatever records it still has.
    #[inline]
    pub fn release(&mut self, chain: &mut Chain, block: u32) {
        let next_free = self.first_free.replace(block).unwrap_or(NONE);
        let links = self.links_mut(block);
        let (previous, next) = (links.previous, links.next);
        links.next = next_free;
        match previous {
            NONE => chain.head = next,
            _ => self.links_mut(previous).next = next,
        }
        match (previous, next) {
            (NONE, NONE) => chain.end = 0,
            (_, NONE) => chain.end = (previous + 1) * BLOCK,
            _ => self.links_mut(next).previous = previous,
        }
        chain.blocks -= 1;
    }

    /// The block after `block`, if the two hold at most `limit` live records together. Never
    /// returns the last block of a chain, which is still being appended to.
    pub fn sparse_neighbour(&self, block: u32, limit: u32) -> Option<u32> {
        let next = self.next(block)?;
        let records = self.mask(block).count_ones() + self.mask(next).count_ones();
        (records <= limit && self.next(next).is_some()).then_some(next)
    }

    /// Packs the records of `block` and then `next` into `block`. The caller releases `next`.
    pub fn merge(&mut self, block: u32, next: u32, mut on_move: impl FnMut(u32, u32)) {
        let mut count = 0;
        for source in [block, next] {
            for offset in set_bits(self.mask(source)) {
                let (index, to) = (self.record(source * BLOCK + offset), block * BLOCK + count);
                self.set_record(to, index);
                on_move(index, to);
                count += 1;
            }
        }
        *self.mask_mut(block) = u64::MAX >> (BLOCK - count);
    }

    #[inline]
    pub fn owner(&self, block: u32) -> SlotId {
        self.links(block).owner
    }

    #[inline(always)]
    pub fn record(&self, position: u32) -> u32 {
        self.pages[position as usize / PAGE_RECORDS].records[position as usize % PAGE_RECORDS]
    }

    /// Whether a record that was written, in a block that has not been released since, is still there.
    #[inline]
    pub fn is_live(&self, position: u32) -> bool {
        position != NONE && self.mask(position / BLOCK) >> (position % BLOCK) & 1 == 1
    }

    /// The first live position of a chain that has a block.
    #[inline]
    pub fn first_position(&self, chain: &Chain) -> Option<u32> {
        let live = self.live_records(chain, chain.head);
        (live != 0).then(|| chain.head * BLOCK + live.trailing_zeros())
    }

    /// A chain's slab indices, in order.
    pub fn indices(&self, chain: &Chain) -> impl Iterator<Item = u32> {
        self.walk(chain)
            .flat_map(|block| self.indices_in(chain, block))
    }

    /// The slab indices in one block of `chain`, in order.
    #[inline]
    pub fn indices_in(&self, chain: &Chain, block: u32) -> impl ExactSizeIterator<Item = u32> {
        let page = &self.pages[block as usize / PAGE_BLOCKS];
        let records =
            &page.records.as_chunks::<{ BLOCK as usize }>().0[block as usize % PAGE_BLOCKS];
        set_bits(self.live_records(chain, block)).map(|offset| records[(offset % BLOCK) as usize])
    }

    /// A block's mask, without the bits of records that have yet to be written.
    #[inline]
    fn live_records(&self, chain: &Chain, block: u32) -> u64 {
        match chain.end.wrapping_sub(block * BLOCK) {
            written @ 1..BLOCK => self.mask(block) & ((1 << written) - 1),
            _ => self.mask(block),
        }
    }

    fn walk(&self, chain: &Chain) -> impl Iterator<Item = u32> {
        let head = (chain.blocks > 0).then_some(chain.head);
        std::iter::successors(head, |&block| self.next(block))
    }

    #[inline]
    fn next(&self, block: u32) -> Option<u32> {
        Some(self.links(block).next).filter(|&next| next != NONE)
    }

    #[inline(always)]
    fn set_record(&mut self, position: u32, index: u32) {
        let page = &mut self.pages[position as usize / PAGE_RECORDS];
        page.records[position as usize % PAGE_RECORDS] = index;
    }

    #[inline]
    fn links(&self, block: u32) -> &Links {
        &self.pages[block as usize / PAGE_BLOCKS].links[block as usize % PAGE_BLOCKS]
    }

    #[inline]
    fn links_mut(&mut self, block: u32) -> &mut Links {
        &mut self.pages[block as usize / PAGE_BLOCKS].links[block as usize % PAGE_BLOCKS]
    }

    #[inline]
    fn mask(&self, block: u32) -> u64 {
        self.masks[block as usize / PAGE_MASKS][block as usize % PAGE_MASKS]
    }

    #[inline]
    fn mask_mut(&mut self, block: u32) -> &mut u64 {
        &mut self.masks[block as usize / PAGE_MASKS][block as usize % PAGE_MASKS]
    }
}

/// The numbers of the bits that are set, lowest first.
#[inline]
fn set_bits(mut bits: u64) -> impl ExactSizeIterator<Item = u32> {
    (0..bits.count_ones()).map(move |_| {
        let lowest = bits.trailing_zeros();
        bits &= bits - 1;
        lowest
    })
}

#[cfg(test)]
impl Blocks {
    pub fn check_chain(&self, chain: &Chain, owner: SlotId) {
        let mut previous = NONE;
        for block in self.walk(chain) {
            assert_ne!(self.mask(block), 0);
            assert_eq!(self.links(block).previous, previous);
            assert_eq!(self.owner(block), owner);
            previous = block;
        }
        assert_eq!(self.walk(chain).count(), chain.blocks as usize);
        assert_eq!(previous, chain.tail());
        let mut unwritten = chain.end..chain.end.next_multiple_of(BLOCK);
        assert!(unwritten.all(|position| self.is_live(position)));
    }

    pub fn check_free_list(&self, blocks_in_chains: u32) {
        let free = std::iter::successors(self.first_free, |&block| self.next(block));
        assert_eq!(free.count() as u32 + blocks_in_chains, self.len());
    }
}
