//! What the dashboard promises. It needs Chromium and `chromedriver`, which `scripts/test`
//! installs. `DUEWHEEL_SCREENSHOTS=DIR` saves pictures.
//!
//! A browser is slow to start, so each topic is one test, whose cases share one.

mod changes;
mod gateway;
mod looks;
mod on_call;
mod overview;
mod places;
mod replies;
mod site;
mod steps;
