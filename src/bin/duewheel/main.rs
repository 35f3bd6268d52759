//! The `duewheel` program. `docs/command-line.md` is its manual.
//!
//! Most commands are written once, in `commands/`, as clients of the admin's JSON API. `client/`
//! carries their requests over HTTP, or to an `Admin` in this process if the URL is a store's.

#![forbid(unsafe_code)]

mod arguments;
mod client;
mod commands;
mod copy;
mod failure;
mod location;
mod output;
mod serve;
mod times;

use std::env;
use std::process::ExitCode;

use clap::Parser;
use duewheel::postgres::SCHEMA_SQL;
use serde_json::json;

use arguments::{Arguments, Command};
use client::Client;
use failure::{Kind, Result, exit_code};
use output::Output;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => return report_bad_usage(&error),
        Err(help) => help.exit(),
    };
    let mut output = Output::new(arguments.json);
    match run(arguments, &mut output).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(mut failure) => {
            failure.message = hide_logins(failure.message);
            let code = exit_code(failure.kind);
            output.failure(failure);
            code
        }
    }
}

async fn run(arguments: Arguments, output: &mut Output) -> Result {
    let source = &arguments.source;
    match arguments.command {
        Command::Call(call) => {
            let client = Client::open(source).await?;
            let outcome = commands::run(call, &client, source.create, output).await;
            client.close_after(outcome).await
        }
        Command::Copy { target } => copy::run(source, &target, output).await,
        Command::Schema if output.is_json => output.json(&json!({ "sql": SCHEMA_SQL })),
        Command::Schema => output.verbatim(SCHEMA_SQL),
        Command::Serve(serve) => serve::run(source, &serve, output).await,
    }
}

fn report_bad_usage(error: &clap::Error) -> ExitCode {
    let message = hide_logins(error.to_string());
    match env::args_os().any(|argument| argument == "--json") {
        true => Output::new(true).failure(Kind::InvalidInput.failure(message)),
        false => message.lines().for_each(output::note),
    }
    exit_code(Kind::InvalidInput)
}

/// A URL in the wrong place is quoted as an unknown command or queue, password and all.
fn hide_logins(message: String) -> String {
    (env::args_os().filter_map(|argument| argument.into_string().ok()))
        .filter(|argument| argument.contains(":/") && argument.contains(['@', '?']))
        .fold(message, |message, url| message.replace(&url, "<URL>"))
}
