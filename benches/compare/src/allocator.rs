//! The global allocator: the system's, with counters that can be switched off.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

/// Measure with `stats_alloc::Region::new(ALLOCATOR)`. This counter passes `realloc` on to the
/// system. One that copies instead would slow every table's growth, and so distort the timings.
pub static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

static COUNTING: AtomicBool = AtomicBool::new(true);

/// For samples with several threads, which would otherwise fight over the counters' cache line.
pub fn stop_counting() {
    COUNTING.store(false, Ordering::Relaxed);
}

#[global_allocator]
static SWITCH: Switch = Switch;

struct Switch;

fn current() -> &'static dyn GlobalAlloc {
    if COUNTING.load(Ordering::Relaxed) {
        ALLOCATOR
    } else {
        &System
    }
}

// SAFETY: each call reaches `System` with its arguments unchanged, whether or not it is counted.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { current().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { current().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { current().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { current().dealloc(block, layout) }
    }
}
