//! How the runtime's costs grow with its sessions and their logs. It prints figures and judges none.
//!
//! `cargo bench --bench scale` runs all; a name after `--` runs one of `pool`, `sleepers` and `wake`.

use std::{
    env,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use steerage::{Agent, Builder, Runtime, Session, testing::Script};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SAMPLES: usize = 51;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Vec::from_iter(env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    if let [name, dir] = &args[..]
        && name == "start"
    {
        return report_start(Path::new(dir)).await;
    }
    let is_wanted = |name: &str| args.is_empty() || args.iter().any(|arg| arg == name);
    if is_wanted("pool") {
        pool().await?;
    }
    if is_wanted("sleepers") {
        sleepers().await?;
    }
    if is_wanted("wake") {
        wake().await?;
    }
    Ok(())
}

/// Its sessions sleep as soon as they are idle.
fn in_process(dir: &Path) -> Builder {
    Runtime::builder(dir).agent("default", Agent::fake(Script::new()).idle_timeout(Duration::ZERO))
}

async fn ask(session: &Session, text: &str) -> steerage::Result<()> {
    session.send(text).await?.reply().await.map(drop)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn pool() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let agent = Agent::fake_command([env!("CARGO_BIN_EXE_steerage"), "fake"]);
    let runtime = Runtime::builder(dir.path()).max_active(20).agent("default", agent).start().await?;
    let began = Instant::now();
    let converse = async |id: usize| {
        let session = runtime.session(id.to_string())?;
        try_join_all((0..5).map(|_| ask(&session, "hi"))).await
    };
    let replies: usize = try_join_all((0..2_000).map(converse)).await?.iter().map(Vec::len).sum();
    println!(
        "pool: {replies} replies in 2,000 sessions on 20 slots took {:.1?}, with a peak of {} KiB",
        began.elapsed(),
        memory_kib("VmHWM")?
    );
    Ok(runtime.shutdown().await?)
}

async fn sleepers() -> Result<()> {
    let (empty, full) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for (dir, sessions) in [(&empty, 0), (&full, 100_000)] {
        let runtime = in_process(dir.path()).max_active(64).start().await?;
        let converse = async |id: usize| ask(&runtime.session(id.to_string())?, "hi").await;
        stream::iter(0..sessions).map(converse).buffer_unordered(64).try_collect::<()>().await?;
        runtime.shutdown().await?;
    }
    let mut samples = [(); 4].map(|()| Vec::new());
    for _ in 0..SAMPLES {
        for (dir, samples) in [&empty, &full].into_iter().zip(samples.chunks_mut(2)) {
            let output = Command::new(env::current_exe()?).arg("start").arg(dir.path()).output()?;
            for (figure, samples) in String::from_utf8(output.stdout)?.split_whitespace().zip(samples) {
                samples.push(figure.parse()?);
            }
        }
    }
    let [empty_ms, empty_kib, full_ms, full_kib] = samples.map(median);
    println!(
        "sleepers: start-up takes {empty_ms:.2} ms with none and {full_ms:.2} ms with 100,000: {:.2}×",
        full_ms / empty_ms
    );
    println!("sleepers: resident memory is {empty_kib} KiB and {full_kib} KiB: {:.2}×", full_kib / empty_kib);
    Ok(())
}

/// Up to the answer to a first command, which the tree gives only once it has looked for work.
async fn report_start(dir: &Path) -> Result<()> {
    let began = Instant::now();
    let runtime = in_process(dir).start().await?;
    runtime.session("nobody")?.interrupt().await?;
    println!("{} {}", began.elapsed().as_secs_f64() * 1e3, memory_kib("VmRSS")?);
    Ok(runtime.shutdown().await?)
}

async fn wake() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let runtime = in_process(dir.path()).start().await?;
    ask(&runtime.session("long")?, &"[[say x]]".repeat(100_000)).await?;
    // The fake reads its whole transcript to resume. That is the agent's cost, so it gets a short one.
    runtime.session("long")?.reseed().await?;
    ask(&runtime.session("long")?, "hi").await?;
    for nth in 0..SAMPLES {
        ask(&runtime.session(format!("short {nth}"))?, &"[[say x]]".repeat(4)).await?;
    }
    let time_wake = async |id: &str| {
        while runtime.tree().children.len() > 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let (session, began) = (runtime.session(id)?, Instant::now());
        let message = session.send("hi").await?;
        message.reply().await?;
        Ok::<_, steerage::Error>((began.elapsed().as_secs_f64() * 1e3, message.sequence() - 1))
    };
    let (mut short, mut long) = (Vec::new(), Vec::new());
    for nth in 0..SAMPLES {
        short.push(time_wake(&format!("short {nth}")).await?);
        long.push(time_wake("long").await?);
    }
    let events = [short[0].1, long[0].1];
    let [short, long] = [short, long].map(|samples| median(samples.iter().map(|sample| sample.0).collect()));
    println!(
        "wake: send to reply takes {short:.2} ms after {} events and {long:.2} ms after {}: {:.2}×",
        events[0],
        events[1],
        long / short
    );
    Ok(runtime.shutdown().await?)
}

fn memory_kib(key: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let value =
        status.lines().find(|line| line.starts_with(key)).and_then(|line| line.split_whitespace().nth(1));
    Ok(value.ok_or("no memory figure")?.parse()?)
}
