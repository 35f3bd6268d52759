//! Which places of the slab are vacant.

use std::ops::Range;

use crate::chunked::Chunked;

const NONE: u32 = u32::MAX;

/// Places for each word of bits.
pub(super) const WORD: usize = 64;

/// One bit for each place. With a free list through the entries instead, each insert would wait for
/// a cache miss to learn the next vacancy.
pub(super) struct Vacancies {
    /// The bits of one word, taken out of `words` for inserts to use up.
    at_hand: u64,
    /// The place that bit 0 of `at_hand` stands for.
    at_hand_base: u32,
    words: Chunked<u64>,
    /// The words that are not zero form a list, so that `refill` never scans. This is its head.
    first_word: u32,
    /// For each word in that list, the one after it.
    next_word: Chunked<u32>,
}

impl Vacancies {
    pub fn new() -> Self {
        Self {
            at_hand: 0,
            at_hand_base: 0,
            words: Chunked::default(),
            first_word: NONE,
            next_word: Chunked::default(),
        }
    }

    /// Vacancies for a slab of `places`, all occupied.
    pub fn none_of(places: usize) -> Self {
        let mut vacancies = Self::new();
        vacancies.reserve(places);
        vacancies.cover(places);
        vacancies
    }

    pub fn reserve(&mut self, places: usize) {
        self.words.reserve(places.div_ceil(WORD));
        self.next_word.reserve(places.div_ceil(WORD));
    }

    fn cover(&mut self, places: usize) {
        while self.words.len() * WORD < places {
            self.words.push(0);
            self.next_word.push(NONE);
        }
    }

    #[inline(always)]
    pub fn has_one_at_hand(&self) -> bool {
        self.at_hand != 0
    }

    /// Marks a place that is at hand as occupied, and returns it.
    #[inline(always)]
    pub fn take(&mut self) -> u32 {
        let index = self.at_hand_base + self.at_hand.trailing_zeros();
        self.at_hand &= self.at_hand - 1;
        index
    }

    /// Takes the next word of vacancies in hand, once none is left there. `false` if there is none.
    #[inline]
    pub fn refill(&mut self) -> bool {
        let word = self.first_word;
        if word != NONE {
            self.at_hand = std::mem::take(&mut self.words[word as usize]);
            self.at_hand_base = word * WORD as u32;
            self.first_word = self.next_word[word as usize];
        }
        word != NONE
    }

    /// Takes up to a word of new places in hand, once `refill` has found none.
    #[inline]
    pub fn refill_with(&mut self, places: Range<usize>) {
        self.cover(places.end);
        self.at_hand = u64::MAX >> (WORD - places.len());
        self.at_hand_base = places.start as u32;
    }

    #[inline(always)]
    pub fn mark_vacant(&mut self, index: u32) {
        let bits = &mut self.words[index as usize / WORD];
        if std::mem::replace(bits, *bits | 1 << (index as usize % WORD)) == 0 {
            self.list_word(index / WORD as u32);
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
        (self.at_hand, self.first_word) = (0, NONE);
    }
}

#[cfg(test)]
impl Vacancies {
    /// Every vacant place that `take` can reach, in order.
    pub fn listed(&self) -> Vec<u32> {
        let places_in = |bits: u64, base: u32| {
            let offsets = (0..WORD as u32).filter(move |bit| bits >> bit & 1 == 1);
            offsets.map(move |bit| base + bit)
        };
        let mut places: Vec<_> = places_in(self.at_hand, self.at_hand_base).collect();
        let mut word = self.first_word;
        while word != NONE {
            assert_ne!(self.words[word as usize], 0);
            places.extend(places_in(self.words[word as usize], word * WORD as u32));
            word = self.next_word[word as usize];
        }
        places.sort_unstable();
        places
    }
}
