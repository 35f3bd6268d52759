//! The manual's recipes for other libraries. Each `with_*.rs` is quoted whole in
//! `docs/postgres-drivers.md` or `docs/guides/follow-a-trace.md`.

#![cfg(unix)]

mod drivers;
mod manual;
mod traces;
mod with_deadpool;
mod with_diesel_async;
mod with_opentelemetry;
mod with_sea_orm;
mod with_sqlx_0_8;
