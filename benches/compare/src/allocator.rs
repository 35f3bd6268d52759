//! The global allocator: the system's, with counters that are off unless a [`Counting`] is alive, or
//! mimalloc in a process that was started with [`MIMALLOC`] set.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_char};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

/// This counter passes `realloc` on to the system.
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub const MIMALLOC: &CStr = c"COMPARE_MIMALLOC";

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
}

// SAFETY: the name is a C string, and this program never changes its environment. `std::env` would
// allocate, which an allocator cannot.
static USES_MIMALLOC: LazyLock<bool> =
    LazyLock::new(|| unsafe { !getenv(MIMALLOC.as_ptr()).is_null() });

static COUNTING: AtomicBool = AtomicBool::new(false);

/// Counts from `start` until dropped. It taxes whoever allocates most, so time nothing meanwhile.
pub struct Counting(Region<'static, System>);

impl Counting {
    pub fn start() -> Self {
        assert!(!COUNTING.swap(true, Ordering::Relaxed), "already counting");
        Self(Region::new(ALLOCATOR))
    }

    /// Bytes requested less bytes freed.
    pub fn held(&self) -> f64 {
        let change = self.0.change();
        change.bytes_allocated as f64 - change.bytes_deallocated as f64
    }

    /// Allocations and reallocations.
    pub fn allocations(self) -> usize {
        let change = self.0.change();
        change.allocations + change.reallocations
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        COUNTING.store(false, Ordering::Relaxed);
    }
}

#[global_allocator]
static SWITCH: Switch = Switch;

struct Switch;

fn current() -> &'static dyn GlobalAlloc {
    if *USES_MIMALLOC {
        &MiMalloc
    } else if COUNTING.load(Ordering::Relaxed) {
        ALLOCATOR
    } else {
        &System
    }
}

// SAFETY: every call of a process reaches the same allocator, with its arguments unchanged.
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
