//! How soon the wrapper and the shim answer, and with what memory, beside Node running an empty script.

use std::{
    error::Error,
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Instant,
};

use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};
use steerage::{ToolBridge, wire::BridgedTool};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BINARY: &str = env!("CARGO_BIN_EXE_steerage");
const RUNS: usize = 51;

#[tokio::main]
async fn main() -> Result<()> {
    let bridge = ToolBridge::create([BridgedTool::new("tool", "", json!({"type": "object"}))]).await?;
    let config: Value = serde_json::from_slice(&fs::read(bridge.mcp_config_path())?)?;
    let env = config["mcpServers"]["host"]["env"].as_object().into_iter().flatten();
    let env = Vec::from_iter(env.map(|(name, value)| (name, value.as_str().unwrap_or_default())));
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "0"}});
    let initialize =
        format!("{}\n", json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}));

    let (script, mut samples) = (tempfile::NamedTempFile::new()?, [const { Vec::new() }; 3]);
    for _ in 0..RUNS {
        let began = Instant::now();
        Command::new("node").arg(script.path()).status()?;
        // Of all children, it has the highest peak.
        samples[0]
            .push([began.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64]);
        samples[1].push(first_line(Command::new(BINARY).arg("wrapper"), "", "ready")?);
        // The shim is whatever program holds the crate. This one is larger than most.
        samples[2].push(first_line(Command::new(BINARY).envs(env.clone()), &initialize, "serverInfo")?);
    }
    let medians = samples.map(|mut runs| {
        [0, 1].map(|figure| {
            runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            runs[RUNS / 2][figure]
        })
    });
    for (name, [seconds, kib]) in ["node", "wrapper", "shim"].into_iter().zip(medians) {
        let (time, memory) = (seconds / medians[0][0], kib / medians[0][1]);
        println!("{name}: {:.2} ms ({time:.2}), {:.1} MiB ({memory:.2})", seconds * 1e3, kib / 1024.0);
    }
    Ok(())
}

/// The seconds until it has written a line, and its peak of resident KiB by then.
fn first_line(command: &mut Command, input: &str, expected: &str) -> Result<[f64; 2]> {
    let (began, mut line) = (Instant::now(), String::new());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (stdin, stdout) = child.stdin.as_mut().zip(child.stdout.as_mut()).ok_or("it has no pipes")?;
    stdin.write_all(input.as_bytes())?;
    BufReader::new(stdout).read_line(&mut line)?;
    let (seconds, status) =
        (began.elapsed().as_secs_f64(), fs::read_to_string(format!("/proc/{}/status", child.id()))?);
    child.wait()?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    Ok([seconds, peak.filter(|_| line.contains(expected)).ok_or(line)?])
}
