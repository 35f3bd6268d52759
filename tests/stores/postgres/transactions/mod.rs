//! The `_in` calls and the SQL functions, beside other transactions on a real server.

mod support;

mod acks;
mod calls;
mod groups;
mod isolation;
mod locks;
mod operating;
mod pairs;
mod plans;
mod sql_functions;
