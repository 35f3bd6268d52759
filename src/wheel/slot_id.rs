//! The shape of the wheel, and the address of one slot in it.

/// A deadline is read in base 64, with one level for each digit.
pub(super) const DIGIT_BITS: u32 = 6;
pub(super) const SLOTS: usize = 1 << DIGIT_BITS;
pub(super) const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// A level, and the value of that level's digit in the deadlines that the slot holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SlotId {
    level: u8,
    digit: u8,
}

impl SlotId {
    #[inline]
    pub fn new(level: usize, digit: usize) -> Self {
        Self {
            level: level as u8,
            digit: digit as u8,
        }
    }

    /// The slot at `level` whose span includes `tick`.
    #[inline]
    pub fn containing(tick: u64, level: usize) -> Self {
        Self::new(
            level,
            (tick >> (level as u32 * DIGIT_BITS)) as usize % SLOTS,
        )
    }

    #[inline]
    pub fn level(self) -> usize {
        self.level as usize
    }

    /// The modulo changes no value. It lets the compiler drop the bounds check on a level's slots.
    #[inline]
    pub fn digit(self) -> usize {
        self.digit as usize % SLOTS
    }

    /// The slot spans two to the power of this many ticks.
    #[inline]
    pub fn span_bits(self) -> u32 {
        self.level() as u32 * DIGIT_BITS
    }
}
