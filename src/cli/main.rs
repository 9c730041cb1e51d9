//! The `steerage` binary. It is a crate of its own, so it can use only the library's public API.

mod address;
mod awaited;
mod chat;
mod client;
mod config;
mod demo;
mod doctor;
mod error;
mod host;
mod init;
mod logging;
mod operate;
mod requests;
mod run;
mod serve;
mod terminal;
mod view;

use std::{ffi::OsString, path::PathBuf};

use clap::{CommandFactory, Parser, Subcommand};
use steerage::testing::{Script, serve_stdio};

use self::{error::Exit, logging::Logging};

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
    /// Write a short steerage.toml to begin with
    Init,
    /// Check the config, the agents, their logins, the tools and the store, and say how to mend each
    Doctor(doctor::Args),
    /// Send one message. The reply goes to stdout and progress to stderr
    Run(run::Args),
    /// Talk with an agent. Typing during a turn steers it, and Ctrl-C interrupts it
    Chat(host::Target),
    /// Serve the HTTP API. The commands from `send` to `tree` are its clients
    Serve(serve::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Be the wrapper of @nhtio/adk's claude_code_cli battery, on stdio
    Wrapper,
    /// Print the OpenAPI document of the HTTP API
    Openapi,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Be a scripted agent on stdio, in place of Claude Code, Codex or an ACP agent
    Fake(AgentArgs),
    #[command(hide = true)]
    DemoAgent(AgentArgs),
    #[command(hide = true)]
    DemoHost { data_dir: PathBuf },
}

#[derive(clap::Args)]
struct AgentArgs {
    /// The harness's flags. `--no-http` makes it an ACP agent that takes MCP servers only on stdio
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

fn main() {
    let cli = Cli::parse();
    let logging = match &cli.command {
        Command::Serve(args) => Logging::for_server(args.log_format),
        _ => Ok(Logging::for_terminal()),
    };
    let code = logging.and_then(|_logging| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(error::CliError::io("start"))?;
        let code = runtime.block_on(dispatch(cli));
        // Dropping it would wait for a read of stdin that may never end.
        runtime.shutdown_background();
        code
    });
    std::process::exit(code.unwrap_or_else(|error| error.report()).into());
}

async fn dispatch(Cli { config, command }: Cli) -> Exit {
    let config = config.as_deref();
    match command {
        Command::Demo => demo::tell().await,
        Command::Init => init::write(config),
        Command::Doctor(args) => doctor::examine(config, &args).await,
        Command::Run(args) => run::run(config, args).await,
        Command::Chat(target) => chat::chat(config, &target).await,
        Command::Serve(args) => serve::serve(config, &args).await,
        Command::Operate(command) => command.run(config).await,
        Command::Wrapper => be_wrapper().await,
        Command::Openapi => terminal::print(&format!("{:#}", steerage::server::openapi())).map(|()| 0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "steerage", &mut script);
            terminal::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
        Command::Fake(_) => Ok(serve_stdio(Script::new()).await),
        Command::DemoAgent(_) => Ok(serve_stdio(demo::script()).await),
        Command::DemoHost { data_dir } => demo::be_doomed_host(&data_dir).await,
    }
}

async fn be_wrapper() -> Exit {
    let terminal::Signals { mut interrupt, mut terminate } = terminal::Signals::catch()?;
    let stop = async {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    let served = steerage::wrapper::serve_stdio(stop).await;
    Ok(served
        .inspect_err(|error| terminal::note(terminal::BAD, &format!("error: {error}\n")))
        .is_err()
        .into())
}
