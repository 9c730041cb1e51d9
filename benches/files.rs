//! Syncing a workspace, beside git on the same tree. It needs `git`.

use std::{
    error::Error,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use steerage::{Agent, Runtime, Session, testing::Script};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const IMPORTS: usize = 5;
const SYNCS: usize = 11;

#[tokio::main]
async fn main() -> Result<()> {
    memory().await?;
    for files in [2_000, 20_000] {
        let mut times = [const { Vec::new() }; 4];
        for _ in 0..IMPORTS {
            let (dir, _runtime, session, user) = workspace().await?;
            fill(&user, files)?;
            git(dir.path(), &user, &["init", "-q"])?;
            // So that neither side finds a file too new to trust.
            Command::new("sync").status()?;
            tokio::time::sleep(Duration::from_millis(1_100)).await;
            times[0].push(turn(&session).await?);
            times[1].push(git(dir.path(), &user, &["add", "-A"])?);
            git(
                dir.path(),
                &user,
                &[
                    "-c",
                    "user.name=b",
                    "-c",
                    "user.email=b@example.com",
                    "-c",
                    "gc.auto=0",
                    "commit",
                    "-qm",
                    "all",
                ],
            )?;
            for _ in 0..SYNCS {
                times[2].push(turn(&session).await?);
                times[3].push(git(dir.path(), &user, &["status", "--porcelain"])?);
            }
        }
        let [import, add, sync, status] = times.map(median_ms);
        println!(
            "{files} files: a turn with the first import {import:.0} ms, git add -A {add:.0} ms: {:.2}",
            import / add
        );
        println!(
            "{files} files: a turn with nothing changed {sync:.1} ms, git status {status:.1} ms: {:.2}",
            sync / status
        );
    }
    Ok(())
}

/// The peak only rises, so each line shows what the larger tree has added.
async fn memory() -> Result<()> {
    for (files, mebibytes) in [(1, 32), (1, 1_024), (1_024, 1)] {
        let (_dir, _runtime, session, user) = workspace().await?;
        let mut block = vec![7; 4 << 10];
        for nth in 0..files {
            let mut file = fs::File::create(user.join(nth.to_string()))?;
            for _ in 0..mebibytes * 256 {
                block[..8].copy_from_slice(&rand::random::<[u8; 8]>());
                file.write_all(&block)?;
            }
        }
        let import = turn(&session).await?;
        session.fork("fork", None).await?.send("restore").await?.reply().await?;
        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
        println!("{files} files of {mebibytes} MiB, stored in {import:.1?} and restored: a peak of {peak}");
    }
    Ok(())
}

/// A session whose agent is warm, and its working directory.
async fn workspace() -> Result<(tempfile::TempDir, Runtime, Session, PathBuf)> {
    let (dir, agent) = (tempfile::tempdir()?, Agent::fake(Script::new()).max_file_size(u64::MAX));
    let runtime = Runtime::builder(dir.path().join("data")).agent("default", agent).start().await?;
    let session = runtime.session("s")?;
    turn(&session).await?;
    let place =
        fs::read_dir(dir.path().join("data/sessions"))?.next().ok_or("the session has no directory")??;
    Ok((dir, runtime, session, place.path().join("user")))
}

/// Text files of 200 bytes to 25 KB, twenty to a directory, three levels down.
fn fill(root: &Path, files: usize) -> Result<()> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for nth in 0..files {
        let dir = root.join(format!("crate{}/module{}/part{}", nth / 2_000, nth / 200 % 10, nth / 20 % 10));
        let lines = 6 << rng.random_range(0..8);
        let text = String::from_iter(
            (0..lines).map(|line| format!("    let value_{line} = compute({});\n", rng.random::<u16>())),
        );
        fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(format!("file{nth}.rs")), text))?;
    }
    Ok(fs::write(root.join(".gitignore"), "/target\n*.log\n")?)
}

async fn turn(session: &Session) -> Result<Duration> {
    let began = Instant::now();
    session.send("sync").await?.reply().await?;
    Ok(began.elapsed())
}

/// Its repository is outside the tree, so that both sides see the same files.
fn git(dir: &Path, tree: &Path, args: &[&str]) -> Result<Duration> {
    let (mut git, began) = (Command::new("git"), Instant::now());
    git.args(args)
        .current_dir(tree)
        .env("GIT_DIR", dir.join("git"))
        .env("GIT_WORK_TREE", tree)
        .env("HOME", dir);
    if git.status()?.success() { Ok(began.elapsed()) } else { Err("git failed".into()) }
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
