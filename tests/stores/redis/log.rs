//! What a test's own thread logs, which on a single-threaded runtime is all that its stores log.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

thread_local! {
    static TEXT: RefCell<Option<String>> = const { RefCell::new(None) };
}

struct Sink;

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        TEXT.with_borrow_mut(|text| text.as_mut().map(|text| text.push_str(&line)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The subscriber is global, since `tracing` caches across threads whether an event is wanted.
pub async fn logged<T>(work: impl Future<Output = T>) -> (T, String) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let layer = tracing_subscriber::fmt::layer().with_ansi(false);
        tracing_subscriber::registry()
            .with(dynamic_filter_fn(|_, _| TEXT.with_borrow(Option::is_some)))
            .with(layer.with_writer(|| Sink))
            .init();
    });
    TEXT.set(Some(String::new()));
    (work.await, TEXT.take().unwrap())
}
