//! The `steerage` binary. It is a crate of its own, so it can use only the library's public API.

mod chat;
mod config;
mod demo;
mod error;
mod host;
mod requests;
mod run;
mod terminal;
mod view;

use std::{ffi::OsString, io::IsTerminal, path::PathBuf};

use clap::{Parser, Subcommand};
use steerage::testing::{Script, serve_stdio};
use tracing_subscriber::EnvFilter;

use self::error::CliError;

/// Runs coding-agent CLIs as supervised, durable conversations.
#[derive(Parser)]
#[command(name = "steerage", version)]
struct Cli {
    /// The config file [default: ./steerage.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the queue, a steer, a tool, a wedged turn and a killed host. Needs no key or install
    Demo,
    /// Send one message. The reply goes to stdout and progress to stderr
    Run(run::Args),
    /// Talk with an agent. Typing during a turn steers it, and Ctrl-C interrupts it
    Chat(host::Target),
    /// Be a scripted agent on stdio, in place of Claude Code
    Fake(AgentArgs),
    #[command(hide = true)]
    DemoAgent(AgentArgs),
    #[command(hide = true)]
    DemoHost { data_dir: PathBuf },
}

#[derive(clap::Args)]
struct AgentArgs {
    /// Claude Code's flags. Only `--resume=ID` and `--max-budget-usd=N` have an effect
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Cli { config, command } = Cli::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("STEERAGE_LOG").unwrap_or_else(|_| EnvFilter::new("steerage=error")),
        )
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_writer(std::io::stderr)
        .init();
    let code = match command {
        Command::Demo => demo::tell().await,
        Command::Run(args) => run::run(config.as_deref(), args).await,
        Command::Chat(target) => chat::chat(config.as_deref(), &target).await,
        Command::Fake(_) => Ok(serve_stdio(Script::new()).await),
        Command::DemoAgent(_) => Ok(serve_stdio(demo::script()).await),
        Command::DemoHost { data_dir } => demo::be_doomed_host(&data_dir).await,
    };
    // Returning would wait for a read of stdin that may never end.
    std::process::exit(code.unwrap_or_else(|error: CliError| error.report()).into());
}
