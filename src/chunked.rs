//! An array that grows without moving its elements.

use std::ops::{Index, IndexMut};

/// The most that one growth allocates or copies, unless a single element is larger.
const CHUNK_BYTES: usize = 128 << 10;

/// A `Vec` in chunks. A `Vec` that doubles may copy all its elements in one call, and is then half
/// empty. This one adds a chunk instead. Only the list of chunks doubles, which is thousands of
/// times smaller.
pub(crate) struct Chunked<T> {
    /// Every chunk before the one that `len` points into is full.
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Chunked<T> {
    /// A power of two, so that an index is split by a shift and a mask.
    const CHUNK_LEN: usize = 1 << ((CHUNK_BYTES / size_of::<T>()) | 1).ilog2();

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        match self.chunks.split_last() {
            Some((last, others)) => others.len() * Self::CHUNK_LEN + last.capacity(),
            None => 0,
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        let chunk = self.chunks.get(index / Self::CHUNK_LEN)?;
        chunk.get(index % Self::CHUNK_LEN)
    }

    #[inline(always)]
    pub fn push(&mut self, element: T) {
        let chunk = match self.chunks.get_mut(self.len / Self::CHUNK_LEN) {
            Some(chunk) if chunk.len() < chunk.capacity() => chunk,
            _ => self.grow(),
        };
        chunk.push(element);
        self.len += 1;
    }

    /// Returns the chunk that now has room. The first one starts small and doubles.
    #[cold]
    #[inline(never)]
    fn grow(&mut self) -> &mut Vec<T> {
        self.reserve(
            self.len
                .max(4)
                .min(Self::CHUNK_LEN - self.len % Self::CHUNK_LEN),
        );
        &mut self.chunks[self.len / Self::CHUNK_LEN]
    }

    /// Makes room for `additional` more elements. The last chunk at least doubles if it must grow,
    /// so that many small calls copy no more than one large one.
    pub fn reserve(&mut self, additional: usize) {
        let wanted = self.len + additional;
        while self.capacity() < wanted {
            if self.capacity() >= self.chunks.len() * Self::CHUNK_LEN {
                // Doubling from one, not from four, keeps a small queue small.
                if self.chunks.is_empty() {
                    self.chunks.reserve_exact(1);
                }
                self.chunks.push(Vec::new());
            }
            let (last, others) = self.chunks.split_last_mut().expect("just pushed");
            let capacity = (wanted - others.len() * Self::CHUNK_LEN).max(2 * last.capacity());
            last.reserve_exact(capacity.min(Self::CHUNK_LEN) - last.len());
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.chunks[self.len / Self::CHUNK_LEN].pop()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flatten()
    }

    /// Keeps the capacity. It ends up empty even if an element's `Drop` panics.
    pub fn clear(&mut self) {
        self.len = 0;
        let mut chunks = std::mem::take(&mut self.chunks);
        chunks.iter_mut().for_each(Vec::clear);
        self.chunks = chunks;
    }

    /// Drops the elements from `len` on, and all spare capacity.
    pub fn shrink_to(&mut self, len: usize) {
        self.len = len.min(self.len);
        self.chunks.truncate(self.len.div_ceil(Self::CHUNK_LEN));
        self.chunks.shrink_to_fit();
        if let Some((last, others)) = self.chunks.split_last_mut() {
            last.truncate(self.len - others.len() * Self::CHUNK_LEN);
            last.shrink_to_fit();
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.shrink_to(self.len);
    }
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<T> Index<usize> for Chunked<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self.chunks[index / Self::CHUNK_LEN][index % Self::CHUNK_LEN]
    }
}

impl<T> IndexMut<usize> for Chunked<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.chunks[index / Self::CHUNK_LEN][index % Self::CHUNK_LEN]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Large enough that a chunk holds only 16.
    type Element = [u64; 1_000];

    #[test]
    fn random_operations_match_a_vec() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut chunked, mut model) = (Chunked::<Element>::default(), Vec::new());
        for number in 0..5_000 {
            match rng.u8(..100) {
                0 => (chunked.clear(), model.clear()).0,
                1..=2 => {
                    model.truncate(rng.usize(..=model.len()));
                    chunked.shrink_to(model.len());
                    assert_eq!(chunked.capacity(), model.len());
                }
                3..=5 => {
                    let (before, additional) = (chunked.capacity(), rng.usize(..50));
                    chunked.reserve(additional);
                    let least = before.max(model.len() + additional);
                    assert!((least..least + 16).contains(&chunked.capacity()));
                }
                6..=20 => assert_eq!(chunked.pop().map(|element| element[0]), model.pop()),
                _ => (chunked.push([number; 1_000]), model.push(number)).0,
            }
            assert!(chunked.iter().map(|element| &element[0]).eq(&model));
            assert!((0..model.len()).all(|index| chunked[index][0] == model[index]));
            assert!(chunked.get(chunked.len()).is_none());
        }
    }
}
