//! A driver for the benchmark in `docs/performance.md`. It uses only the public API, the real store and the
//! keeper, and changes no default but `max_active` and `max_tool_calls`.
//!
//! It takes a scenario's name, reads that scenario from the JSON file named by `SCENARIOS`, runs it against
//! the stand-in CLI named by `STANDIN`, prints one line of JSON, and stays until its stdin closes. If
//! `STEERAGE_BIN` names the binary, a load scenario goes through `steerage serve`, and measures that process.

mod http;

use std::{
    env, fs,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use nix::{
    time::{ClockId, clock_getcpuclockid},
    unistd::Pid,
};
use serde::Deserialize;
use serde_json::{Value, json};
use steerage::{
    Agent, Event, EventKind, Events, Message, MessageId, Runtime, Session, Tool, schemars::JsonSchema,
};
use tokio::time::{sleep, timeout};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Scenario {
    kind: String,
    prompt: String,
    conversations: usize,
    turns: usize,
    rest_ms: u64,
    stall_ms: u64,
    interrupt_ms: Option<u64>,
    queue: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Echo {
    text: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = env::args().nth(1).ok_or("usage: yardstick SCENARIO")?;
    let scenarios: Value = serde_json::from_str(&fs::read_to_string(env::var("SCENARIOS")?)?)?;
    let scenario = Scenario::deserialize(&scenarios[name])?;

    if let Ok(binary) = env::var("STEERAGE_BIN") {
        let server = http::Server::start(&binary, &env::var("STANDIN")?).await?;
        println!("{}", load(&server, &scenario).await?);
        return linger().await;
    }
    let echo = Tool::new("echo", "Echoes", async |input: Echo, _| Ok(input.text));
    let agent = Agent::claude().command([env::var("STANDIN")?]).tool(echo).max_tool_calls(u32::MAX);
    let runtime = Runtime::builder("state").max_active(1_000).agent("default", agent).start().await?;
    match scenario.kind.as_str() {
        "load" => println!("{}", load(&runtime, &scenario).await?),
        "fault" => println!("{}", fault(&runtime, &scenario).await?),
        _ => {
            let mut conversation = runtime.open(0).await?;
            let mut report = Some(json!({"host_pid": std::process::id()}));
            let announce = |_| report.take().into_iter().for_each(|line| println!("{line}"));
            conversation.turn(&scenario.prompt, Duration::ZERO, announce).await?;
        }
    }
    linger().await
}

async fn linger() -> Result<()> {
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    Ok(())
}

trait Host {
    fn pid(&self) -> u32;

    async fn open(&self, number: usize) -> Result<Conversation>;
}

impl Host for Runtime {
    fn pid(&self) -> u32 {
        std::process::id()
    }

    async fn open(&self, number: usize) -> Result<Conversation> {
        let session = self.session(format!("conversation-{number}"))?;
        Ok(Conversation::Library(session.events(0), session))
    }
}

enum Conversation {
    Library(Events, Session),
    Http(Box<http::Conversation>),
}

impl Conversation {
    async fn send(&mut self, prompt: &str) -> Result<MessageId> {
        match self {
            Self::Library(_, session) => Ok(session.send(prompt).await?.id().clone()),
            Self::Http(conversation) => conversation.send(prompt).await,
        }
    }

    async fn next(&mut self) -> Result<Option<Event>> {
        match self {
            Self::Library(events, _) => Ok(events.next().await.transpose()?),
            Self::Http(conversation) => conversation.next().await,
        }
    }

    /// Sends a prompt, reads nothing for `stall`, then reads to its reply. `on_delta` gets each one's size.
    async fn turn(
        &mut self,
        prompt: &str,
        stall: Duration,
        mut on_delta: impl FnMut(usize),
    ) -> Result<String> {
        let message = self.send(prompt).await?;
        if !stall.is_zero() {
            sleep(stall).await;
        }
        while let Some(event) = self.next().await? {
            match event.kind {
                EventKind::AgentMessageDelta { delta, .. } => on_delta(delta.len()),
                EventKind::TurnCompleted { output, message_ids, .. } if message_ids.contains(&message) => {
                    return Ok(output);
                }
                other if other.settles().contains(&message) => return Err(format!("{other:?}").into()),
                _ => {}
            }
        }
        Err("the events ended".into())
    }
}

async fn load(host: &impl Host, scenario: &Scenario) -> Result<Value> {
    let (cpu_ms, memory_kb) = (|| cpu_ms(host.pid()), |key| memory_kb(host.pid(), key));
    let (base_rss, mark) = (memory_kb("VmRSS")?, cpu_ms());
    let (mut conversations, mut first_delta) = (Vec::new(), None);
    for number in 0..scenario.conversations {
        let mut conversation = host.open(number).await?;
        let note = |_| _ = first_delta.get_or_insert_with(|| (SystemTime::now(), cpu_ms()));
        conversation.turn("[[say hi]]", Duration::ZERO, note).await?;
        conversations.push(conversation);
    }
    let (open_cpu, mark) = (cpu_ms() - mark, cpu_ms());
    sleep(Duration::from_millis(scenario.rest_ms)).await;
    let (rest_cpu, held_rss) = (cpu_ms() - mark, memory_kb("VmRSS")?);

    let (mark, began) = (cpu_ms(), Instant::now());
    let tasks =
        conversations.into_iter().map(|conversation| tokio::spawn(work(conversation, scenario.clone())));
    let (mut bytes, mut latencies, mut result) = (0, Vec::new(), String::new());
    for task in Vec::from_iter(tasks) {
        let done = task.await??;
        bytes += done.0;
        latencies.extend(done.1);
        result = done.2;
    }
    let (cpu, wall) = (cpu_ms() - mark, began.elapsed());

    latencies.sort_unstable();
    // Deltas that arrive together are merged, so they are counted by their bytes.
    let delta_size = match &scenario.prompt {
        prompt if prompt.contains("[[say") || prompt.contains("[[tool") => result.len().max(1),
        _ => 20,
    };
    let (first_at, first_cpu) = first_delta.ok_or("there was no delta")?;
    let first_ms =
        first_at.duration_since(UNIX_EPOCH)?.as_secs_f64() * 1e3 - env::var("STARTED_MS")?.parse::<f64>()?;
    Ok(json!({
        "base_rss_kb": base_rss, "held_rss_kb": held_rss, "peak_rss_kb": memory_kb("VmHWM")?,
        "first_delta_ms": first_ms, "first_delta_cpu_ms": first_cpu,
        "open_cpu_ms": open_cpu, "rest_cpu_ms": rest_cpu, "cpu_ms": cpu, "wall_ms": wall.as_secs_f64() * 1e3,
        "deltas": bytes / delta_size, "result": format!("{result:.20}"),
        "p50_us": latencies.get(latencies.len() / 2), "p99_us": latencies.get(latencies.len() * 99 / 100),
    }))
}

/// Returns the bytes that came as deltas, each turn's microseconds, and the last reply.
async fn work(mut conversation: Conversation, scenario: Scenario) -> Result<(usize, Vec<u128>, String)> {
    let (mut bytes, mut latencies, mut reply) = (0, Vec::new(), String::new());
    for _ in 0..scenario.turns {
        let (sent, stall) = (Instant::now(), Duration::from_millis(scenario.stall_ms));
        reply = conversation.turn(&scenario.prompt, stall, |size| bytes += size).await?;
        latencies.push(sent.elapsed().as_micros());
    }
    Ok((bytes, latencies, reply))
}

async fn fault(runtime: &Runtime, scenario: &Scenario) -> Result<Value> {
    const SECOND: &str = "[[say SECOND]]";
    let (session, began) = (runtime.session("conversation")?, Instant::now());
    let message = session.send(&scenario.prompt).await?;
    let queued = if scenario.queue { Some(session.send(SECOND).await?) } else { None };
    if let Some(millis) = scenario.interrupt_ms {
        sleep(Duration::from_millis(millis)).await;
        session.interrupt().await?;
    }
    let (first, first_ms) = (outcome(&message).await, began.elapsed().as_millis());
    sleep(Duration::from_millis(300)).await;
    let second = match queued {
        Some(message) => outcome(&message).await,
        None => outcome(&session.send(SECOND).await?).await,
    };
    let close = describe(15, async { runtime.shutdown().await.map(|()| String::new()) }).await;
    Ok(
        json!({"first": first, "first_ms": first_ms, "second": second, "close": close, "peak_rss_kb": memory_kb(runtime.pid(), "VmHWM")?}),
    )
}

async fn outcome(message: &Message) -> String {
    describe(10, async { Ok(message.reply().await?.output) }).await
}

async fn describe(seconds: u64, text: impl Future<Output = steerage::Result<String>>) -> String {
    match timeout(Duration::from_secs(seconds), text).await {
        Ok(Ok(text)) => format!("text: {text:.150}"),
        Ok(Err(steerage::Error::Cancelled(reason))) => format!("text: ({reason})"),
        Ok(Err(error)) => format!("error: {:.150}", error.to_string()),
        Err(_) => "timeout".into(),
    }
}

/// Of all the process's threads, the store's included, and those that have ended.
fn cpu_ms(pid: u32) -> f64 {
    let time = clock_getcpuclockid(Pid::from_raw(pid as i32)).and_then(ClockId::now);
    time.map_or(f64::NAN, |time| Duration::from(time).as_secs_f64() * 1e3)
}

fn memory_kb(pid: u32, key: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value =
        status.lines().find(|line| line.starts_with(key)).and_then(|line| line.split_whitespace().nth(1));
    Ok(value.ok_or("no memory figure")?.parse()?)
}
