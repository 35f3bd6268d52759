//! An array that grows without moving its elements.

use std::mem;
use std::ops::{Index, IndexMut};

/// The most that one growth allocates or copies, unless a single element is larger.
const CHUNK_BYTES: usize = 32 << 10;

/// A `Vec` in chunks. A `Vec` that doubles may copy all its elements in one call, and is then half
/// empty. This one adds a chunk instead. Only the list of chunks doubles, which is far
/// smaller.
///
/// Spare capacity holds default values, so that finding an element need not read the length.
pub(crate) struct Chunked<T> {
    /// Only a first and only chunk is shorter than `CHUNK_LEN`.
    chunks: Vec<Box<[T]>>,
    len: usize,
}

impl<T> Chunked<T> {
    /// A power of two, so that an index is split by a shift and a mask.
    const CHUNK_LEN: usize = 1 << ((CHUNK_BYTES / size_of::<T>()) | 1).ilog2();

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.chunks.len() * self.chunks.first().map_or(0, |chunk| chunk.len())
    }

    /// Past the end, this gives a default value or `None`.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.chunks
            .get(index / Self::CHUNK_LEN)?
            .get(index % Self::CHUNK_LEN)
    }

    /// A value past the end must be left as it is.
    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.chunks
            .get_mut(index / Self::CHUNK_LEN)?
            .get_mut(index % Self::CHUNK_LEN)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten().take(self.len)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.chunks.iter_mut().flatten().take(self.len)
    }
}

impl<T: Default> Chunked<T> {
    #[inline]
    pub fn push(&mut self, element: T) {
        let index = self.len;
        self.extend_by_up_to(1);
        self[index] = element;
    }

    /// Adds from one to `most` default values. It grows only if it is full.
    #[inline]
    pub fn extend_by_up_to(&mut self, most: usize) {
        if self.len == self.capacity() {
            self.reserve(if self.len == 0 { 4 } else { 1 });
        }
        self.len = self.capacity().min(self.len + most);
    }

    /// Makes room for `additional` more elements. A short array at least doubles if it must grow, so
    /// that many small calls copy no more than one large one.
    #[inline(never)]
    pub fn reserve(&mut self, additional: usize) {
        let wanted = self.len + additional;
        while self.capacity() < wanted {
            let short = self.chunks.pop_if(|chunk| chunk.len() < Self::CHUNK_LEN);
            let mut chunk = short.unwrap_or_default().into_vec();
            let length = wanted.max(2 * chunk.len()).min(Self::CHUNK_LEN);
            chunk.reserve_exact(length - chunk.len());
            chunk.resize_with(length, T::default);
            if self.chunks.is_empty() {
                self.chunks.reserve_exact(1);
            }
            self.chunks.push(chunk.into_boxed_slice());
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = self.len.checked_sub(1)?;
        self.len = last;
        Some(mem::take(&mut self[last]))
    }

    /// Keeps the capacity. It ends up empty even if an element's `Drop` panics.
    pub fn clear(&mut self) {
        let mut cleared = mem::take(self);
        cleared
            .iter_mut()
            .for_each(|element| *element = T::default());
        *self = Self { len: 0, ..cleared };
    }

    /// Frees the spare capacity, but for the rest of a last chunk that is not the first.
    pub fn shrink_to_fit(&mut self) {
        self.chunks.truncate(self.len.div_ceil(Self::CHUNK_LEN));
        if let [only] = &mut self.chunks[..] {
            let mut elements = mem::take(only).into_vec();
            elements.truncate(self.len);
            *only = elements.into_boxed_slice();
        }
        self.chunks.shrink_to_fit();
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

    const CHUNK_LEN: usize = Chunked::<[u32; 8]>::CHUNK_LEN;

    #[test]
    fn random_operations_match_a_vec() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut chunked, mut model) = (Chunked::<[u32; 8]>::default(), Vec::new());
        for number in (1..3_000).map(|number| [number; 8]) {
            match rng.u8(..100) {
                0 => (chunked.clear(), model.clear()).0,
                1..=8 => {
                    chunked.shrink_to_fit();
                    let chunk_len = if model.len() < CHUNK_LEN {
                        1
                    } else {
                        CHUNK_LEN
                    };
                    assert_eq!(chunked.capacity(), model.len().next_multiple_of(chunk_len));
                }
                9..=15 => {
                    let (before, additional) =
                        (chunked.capacity(), rng.usize(..3_000) >> rng.u8(..8));
                    chunked.reserve(additional);
                    let least = before.max(model.len() + additional);
                    assert!((least..least + CHUNK_LEN).contains(&chunked.capacity()));
                }
                16..=35 => (0..rng.u8(..)).for_each(|_| assert_eq!(chunked.pop(), model.pop())),
                36..=45 => {
                    chunked.extend_by_up_to(5);
                    assert!((1..=5).contains(&(chunked.len() - model.len())));
                    model.resize(chunked.len(), [0; 8]);
                }
                _ => (0..rng.u8(..)).for_each(|_| (chunked.push(number), model.push(number)).0),
            }
            assert!(chunked.iter().eq(&model));
            assert!((0..model.len()).all(|index| chunked[index] == model[index]));
            assert!(
                chunked
                    .get(chunked.len())
                    .is_none_or(|&spare| spare == [0; 8])
            );
        }
    }
}
