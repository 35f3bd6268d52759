//! What is logged during a piece of a test.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

thread_local! {
    static TEXT: RefCell<Option<String>> = const { RefCell::new(None) };
}
/// The warnings of the threads that are no listening test's, and how many tests want them.
static OTHERS: Mutex<String> = Mutex::new(String::new());
static WANTING_OTHERS: AtomicUsize = AtomicUsize::new(0);

struct Sink;

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        TEXT.with_borrow_mut(|text| match text {
            Some(text) => text.push_str(&line),
            None => OTHERS.lock().unwrap().push_str(&line),
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// By the test's own thread. The subscriber is global, since `tracing` caches across threads whether an
/// event is wanted.
pub async fn logged<T>(work: impl Future<Output = T>) -> (T, String) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let is_wanted = dynamic_filter_fn(|event, _| {
            TEXT.with_borrow(Option::is_some)
                || WANTING_OTHERS.load(SeqCst) > 0 && *event.level() <= LevelFilter::WARN
        });
        let layer = tracing_subscriber::fmt::layer().with_ansi(false);
        tracing_subscriber::registry()
            .with(is_wanted)
            .with(layer.with_writer(|| Sink))
            .init();
    });
    TEXT.set(Some(String::new()));
    (work.await, TEXT.take().unwrap())
}

/// Adds the warnings of the stores' own threads, which may be those of other tests too.
pub async fn logged_with_drivers<T>(work: impl Future<Output = T>) -> (T, String) {
    let start = OTHERS.lock().unwrap().len();
    WANTING_OTHERS.fetch_add(1, SeqCst);
    let (output, own) = logged(work).await;
    WANTING_OTHERS.fetch_sub(1, SeqCst);
    (output, own + &OTHERS.lock().unwrap()[start..])
}
