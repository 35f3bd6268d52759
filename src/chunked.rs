//! An array that grows without moving its elements.

use std::ops::{Index, IndexMut};
use std::{mem, slice};

/// The most that one growth allocates or copies, unless a single element is larger.
const CHUNK_BYTES: usize = 128 << 10;

const NEVER_EMPTY: &str = "at least one chunk";

/// A `Vec` in chunks. A `Vec` that doubles may copy all its elements in one call, and is then half
/// empty. This one adds a chunk instead. Only the list of chunks doubles, which is thousands of
/// times smaller.
pub(crate) struct Chunked<T> {
    /// Every chunk before the one that `len` points into is full.
    chunks: Chunks<T>,
    len: usize,
}

/// A single chunk is held directly, so that a short array costs little more to index than a `Vec`.
enum Chunks<T> {
    One(Vec<T>),
    Many(Vec<Vec<T>>),
}

impl<T> Chunks<T> {
    fn as_slice(&self) -> &[Vec<T>] {
        match self {
            Self::One(chunk) => slice::from_ref(chunk),
            Self::Many(chunks) => chunks,
        }
    }

    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [Vec<T>] {
        match self {
            Self::One(chunk) => slice::from_mut(chunk),
            Self::Many(chunks) => chunks,
        }
    }

    fn push_empty(&mut self) {
        match self {
            Self::One(chunk) => *self = Self::Many(vec![mem::take(chunk), Vec::new()]),
            Self::Many(chunks) => chunks.push(Vec::new()),
        }
    }

    /// The first chunk always stays.
    fn truncate(&mut self, count: usize) {
        match self {
            Self::One(_) => {}
            Self::Many(chunks) if count <= 1 => *self = Self::One(chunks.swap_remove(0)),
            Self::Many(chunks) => {
                chunks.truncate(count);
                chunks.shrink_to_fit();
            }
        }
    }
}

impl<T> Chunked<T> {
    /// A power of two, so that an index is split by a shift and a mask.
    const CHUNK_LEN: usize = 1 << ((CHUNK_BYTES / size_of::<T>()) | 1).ilog2();

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        let (last, others) = self.chunks.as_slice().split_last().expect(NEVER_EMPTY);
        others.len() * Self::CHUNK_LEN + last.capacity()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        match &self.chunks {
            Chunks::One(chunk) => chunk.get(index),
            Chunks::Many(chunks) => chunks
                .get(index / Self::CHUNK_LEN)?
                .get(index % Self::CHUNK_LEN),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match &mut self.chunks {
            Chunks::One(chunk) => chunk.get_mut(index),
            Chunks::Many(chunks) => chunks
                .get_mut(index / Self::CHUNK_LEN)?
                .get_mut(index % Self::CHUNK_LEN),
        }
    }

    #[inline]
    pub fn push(&mut self, element: T) {
        self.chunk_with_room().push(element);
        self.len += 1;
    }

    /// Pushes from one to `most` elements: as many as fit in the chunk that the first one goes to.
    #[inline]
    pub fn push_up_to(&mut self, most: usize, make: impl FnMut() -> T) {
        let chunk = self.chunk_with_room();
        let count = most.min(chunk.capacity() - chunk.len());
        chunk.resize_with(chunk.len() + count, make);
        self.len += count;
    }

    #[inline]
    fn chunk_with_room(&mut self) -> &mut Vec<T> {
        let number = self.len / Self::CHUNK_LEN;
        let chunk = self.chunks.as_slice().get(number);
        if chunk.is_none_or(|chunk| chunk.len() == chunk.capacity()) {
            self.grow();
        }
        &mut self.chunks.as_mut_slice()[number]
    }

    /// The first chunk starts small and doubles.
    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.reserve(
            self.len
                .max(4)
                .min(Self::CHUNK_LEN - self.len % Self::CHUNK_LEN),
        );
    }

    /// Makes room for `additional` more elements. The last chunk at least doubles if it must grow,
    /// so that many small calls copy no more than one large one.
    pub fn reserve(&mut self, additional: usize) {
        let wanted = self.len + additional;
        while self.capacity() < wanted {
            if self.capacity() >= self.chunks.as_slice().len() * Self::CHUNK_LEN {
                self.chunks.push_empty();
            }
            let chunks = self.chunks.as_mut_slice();
            let (last, others) = chunks.split_last_mut().expect(NEVER_EMPTY);
            let capacity = (wanted - others.len() * Self::CHUNK_LEN).max(2 * last.capacity());
            last.reserve_exact(capacity.min(Self::CHUNK_LEN) - last.len());
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.chunks.as_mut_slice()[self.len / Self::CHUNK_LEN].pop()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.chunks.as_slice().iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.as_mut_slice().iter_mut().flatten()
    }

    /// Keeps the capacity. It ends up empty even if an element's `Drop` panics.
    pub fn clear(&mut self) {
        let mut chunks = mem::take(self).chunks;
        chunks.as_mut_slice().iter_mut().for_each(Vec::clear);
        self.chunks = chunks;
    }

    /// Drops the elements from `len` on, and all spare capacity.
    pub fn shrink_to(&mut self, len: usize) {
        self.len = len.min(self.len);
        self.chunks.truncate(self.len.div_ceil(Self::CHUNK_LEN));
        let chunks = self.chunks.as_mut_slice();
        let (last, others) = chunks.split_last_mut().expect(NEVER_EMPTY);
        last.truncate(self.len - others.len() * Self::CHUNK_LEN);
        last.shrink_to_fit();
    }

    pub fn shrink_to_fit(&mut self) {
        self.shrink_to(self.len);
    }
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self {
            chunks: Chunks::One(Vec::new()),
            len: 0,
        }
    }
}

impl<T> Index<usize> for Chunked<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("an index within the array")
    }
}

impl<T> IndexMut<usize> for Chunked<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("an index within the array")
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
                21..=25 => {
                    chunked.push_up_to(5, || [number; 1_000]);
                    assert!((1..=5).contains(&(chunked.len() - model.len())));
                    model.resize(chunked.len(), number);
                }
                _ => (chunked.push([number; 1_000]), model.push(number)).0,
            }
            assert!(chunked.iter().map(|element| &element[0]).eq(&model));
            assert!((0..model.len()).all(|index| chunked[index][0] == model[index]));
            assert!(chunked.get(chunked.len()).is_none());
        }
    }
}
