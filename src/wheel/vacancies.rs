//! Which places of the slab are vacant.

use crate::chunked::Chunked;

const NONE: u32 = u32::MAX;

/// One bit for each place. With a free list through the entries instead, each insert would wait for
/// a cache miss to learn the next vacancy.
pub(super) struct Vacancies {
    words: Chunked<u64>,
    /// The words that are not zero form a list, so that `take` never scans. This is its head.
    first_word: u32,
    /// For each word in that list, the one after it.
    next_word: Chunked<u32>,
}

impl Vacancies {
    pub fn new() -> Self {
        Self {
            words: Chunked::default(),
            first_word: NONE,
            next_word: Chunked::default(),
        }
    }

    /// Call this for each place that the slab gains, in order.
    #[inline(always)]
    pub fn add_occupied_place(&mut self, index: usize) {
        if index.is_multiple_of(64) {
            self.add_word();
        }
    }

    #[cold]
    #[inline(never)]
    fn add_word(&mut self) {
        self.words.push(0);
        self.next_word.push(NONE);
    }

    pub fn reserve(&mut self, places: usize) {
        self.words.reserve(places.div_ceil(64));
        self.next_word.reserve(places.div_ceil(64));
    }

    /// Finds a vacant place, and marks it as occupied.
    #[inline(always)]
    pub fn take(&mut self) -> Option<u32> {
        let word = Some(self.first_word).filter(|&word| word != NONE)?;
        let bits = &mut self.words[word as usize];
        let index = word * 64 + bits.trailing_zeros();
        *bits &= *bits - 1;
        if *bits == 0 {
            self.first_word = self.next_word[word as usize];
        }
        Some(index)
    }

    #[inline(always)]
    pub fn mark_vacant(&mut self, index: u32) {
        let bits = &mut self.words[index as usize / 64];
        if std::mem::replace(bits, *bits | 1 << (index % 64)) == 0 {
            self.list_word(index / 64);
        }
    }

    #[cold]
    #[inline(never)]
    fn list_word(&mut self, word: u32) {
        self.next_word[word as usize] = std::mem::replace(&mut self.first_word, word);
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.next_word.clear();
        self.first_word = NONE;
    }
}

#[cfg(test)]
impl Vacancies {
    /// Every vacant place that `take` can reach, in order.
    pub fn listed(&self) -> Vec<u32> {
        let (mut places, mut word) = (Vec::new(), self.first_word);
        while word != NONE {
            let bits = self.words[word as usize];
            assert_ne!(bits, 0);
            places.extend(
                (0..64)
                    .filter(|bit| bits >> bit & 1 == 1)
                    .map(|bit| word * 64 + bit),
            );
            word = self.next_word[word as usize];
        }
        places.sort_unstable();
        places
    }
}
