//! How the runtime's costs grow with its sessions and their logs. It prints figures and judges none.
//!
//! `cargo bench --bench scale` runs all; a name after `--` runs one of `pool`, `sleepers`, `wake` and `waiters`.

use std::{
    env,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use steerage::{Agent, Builder, Runtime, Session, Wait, WaitFor, testing::Script};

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
    if is_wanted("waiters") {
        waiters().await?;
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

async fn waiters() -> Result<()> {
    for events in [100, 100_000] {
        let dir = tempfile::tempdir()?;
        let runtime = in_process(dir.path()).start().await?;
        let sessions =
            (0..16).map(|nth| runtime.session(nth.to_string())).collect::<steerage::Result<Vec<_>>>()?;
        for session in &sessions {
            let label = |nth: u32| session.set_labels([("n", nth.to_string())]);
            stream::iter((0..events).map(Ok)).try_for_each_concurrent(200, label).await?;
        }
        let (mut commits, mut wakes, mut cursors) = (Vec::new(), Vec::new(), [u64::from(events); 16]);
        for nth in 0..16 * SAMPLES {
            let (session, wait) = (
                &sessions[nth % 16],
                (0..16).fold(Wait::new(), |wait, nth| wait.target(nth.to_string(), cursors[nth])),
            );
            let waiter = runtime.clone();
            let waiting = tokio::spawn(async move {
                (waiter.wait(&wait.wait_for(WaitFor::Completion)).await, Instant::now())
            });
            tokio::time::sleep(Duration::from_millis(3)).await;
            // A pause is one commit, and an event that ends a wait. The call returns once that is stored.
            session.pause().await?;
            let stored = Instant::now();
            let (result, woken) = waiting.await?;
            cursors[nth % 16] = result?.changed[0].latest_sequence;
            wakes.push(woken.saturating_duration_since(stored).as_secs_f64() * 1e6);
            let before = commit_totals(&runtime).await;
            session.resume().await?;
            let after = commit_totals(&runtime).await;
            commits.push((after.0 - before.0) / (after.1 - before.1) * 1e6);
        }
        let (wake, commit) = (median(wakes), median(commits));
        println!(
            "waiters: with {events} events in each of 16 logs, one returns {wake:.0} µs after the commit, which takes {commit:.0} µs"
        );

        let wait = (0..16).fold(Wait::new(), |wait, nth| wait.target(nth.to_string(), u64::from(u32::MAX)));
        let idle = try_join_all((0..1_000).map(|_| runtime.wait(&wait)));
        let measure = async {
            let used = || nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
            tokio::time::sleep(Duration::from_secs(3)).await;
            let before = used()?;
            tokio::time::sleep(Duration::from_secs(5)).await;
            nix::Result::Ok((used()? - before).as_secs_f64() / 5.0)
        };
        tokio::select! {
            _ = idle => return Err("a waiter returned".into()),
            share = measure => println!("waiters: 1,000 that are idle use {:.3}% of a core", share? * 100.0),
        }
    }
    Ok(())
}

/// The time that the store's commits have taken, and their count.
async fn commit_totals(runtime: &Runtime) -> (f64, f64) {
    let metrics = runtime.metrics().await;
    let value = |end: &str| {
        let line = metrics.lines().find(|line| line.starts_with("steerage_commit") && line.contains(end));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(f64::NAN)
    };
    (value("seconds_sum"), value("seconds_count"))
}
