//! The textbook designs. Their keys are bare indices, and ties come out in any order.

mod flat;
mod heap;
#[cfg(test)]
mod model_test;
mod pool;
mod rounds;

pub use flat::FlatWheel;
pub use heap::MinHeap;
pub use rounds::RoundsWheel;
