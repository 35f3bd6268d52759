//! A ring with one slot for every tick of the span. A slot is a doubly linked list.

use super::pool::{NIL, Pool};
use crate::cores::timers::{Sleeping, Timers};

pub struct FlatWheel {
    heads: Vec<u32>,
    pool: Pool<Links>,
    now: u64,
    /// The slot of `now`.
    hand: usize,
}

#[derive(Clone, Copy)]
struct Links {
    slot: u32,
    previous: u32,
    next: u32,
}

impl FlatWheel {
    pub fn ring_bytes(span: u64) -> u64 {
        (span + 1) * size_of::<u32>() as u64
    }
}

impl Timers for FlatWheel {
    type Key = u32;
    type Time = u64;

    fn new(span: u64) -> Self {
        Self {
            heads: vec![NIL; span as usize + 1],
            pool: Pool::new(),
            now: 0,
            hand: 0,
        }
    }

    fn time(&self, tick: u64) -> u64 {
        tick
    }

    #[inline]
    fn insert(&mut self, deadline: u64, value: u64) -> u32 {
        let unwrapped = self.hand + (deadline - self.now) as usize;
        let slot = unwrapped.checked_sub(self.heads.len()).unwrap_or(unwrapped);
        let next = self.heads[slot];
        let key = self.pool.insert(
            value,
            Links {
                slot: slot as u32,
                previous: NIL,
                next,
            },
        );
        if next != NIL {
            self.pool.place(next).previous = key;
        }
        self.heads[slot] = key;
        key
    }

    #[inline]
    fn cancel(&mut self, key: u32) -> u64 {
        let (value, links) = self.pool.remove(key);
        match links.previous {
            NIL => self.heads[links.slot as usize] = links.next,
            previous => self.pool.place(previous).next = links.next,
        }
        if links.next != NIL {
            self.pool.place(links.next).previous = links.previous;
        }
        value
    }
}

impl Sleeping for FlatWheel {
    #[inline]
    fn wake(&mut self, mut emit: impl FnMut(u64)) -> u64 {
        let (behind, ahead) = self.heads.split_at(self.hand);
        let first_in_use = ahead.iter().chain(behind).position(|&head| head != NIL);
        let skipped = first_in_use.expect("there is an entry");
        self.now += skipped as u64;
        self.hand = skipped
            .checked_sub(ahead.len())
            .unwrap_or(self.hand + skipped);
        let mut key = std::mem::replace(&mut self.heads[self.hand], NIL);
        while key != NIL {
            let (value, links) = self.pool.remove(key);
            emit(value);
            key = links.next;
        }
        self.now
    }
}
