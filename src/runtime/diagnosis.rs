//! Checks of the agents and of the store, for a person who wants to know what is wrong.

use std::{collections::HashSet, io, path::PathBuf, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use crate::{
    actors::Profile,
    machine::{Mount, Process, Workspace},
    protocol::{EventKind, Finding, Health, SessionId, StoreError, launch::Launch},
    state::Conversation,
    store::{Log, Sqlite, Store},
};

const PAGE: usize = 256;
const MAX_PROBE_BYTES: u64 = 64 << 10;
const MAX_STORE_FINDINGS: usize = 50;
const STORE: &str = "store";

pub(super) async fn run(data_dir: PathBuf, agents: &[Profile]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for agent in agents {
        check_agent(agent, &mut findings).await;
    }
    let place = data_dir.display().to_string();
    let checked = match tokio::task::spawn_blocking(move || Sqlite::inspect(&data_dir)).await {
        Ok(Ok(Some(store))) => check_store(Arc::new(store), &place).await.map_err(|error| error.to_string()),
        Ok(Ok(None)) => {
            Ok(vec![Finding::new(STORE, Health::Ok, format!("the first start makes one in {place}"))])
        }
        Ok(Err(error)) => Err(error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    findings.extend(checked.unwrap_or_else(|problem| vec![Finding::new(STORE, Health::Broken, problem)]));
    findings
}

/// Has the agent's driver try a machine that is thrown away.
pub(super) async fn check_machine(agent: &Profile) -> Result<(), String> {
    let scratch = std::env::temp_dir().join(format!("steerage-{:032x}", rand::random::<u128>()));
    let env = agent
        .settings
        .env
        .iter()
        .filter(|(name, _)| *name == "PATH")
        .map(|(name, value)| (name.clone(), value.clone()));
    let checked = timeout(
        agent.settings.limits.start_timeout,
        agent.driver.check(agent.site(&scratch, "probe"), env.collect()),
    )
    .await;
    let _ = tokio::fs::remove_dir_all(scratch).await;
    checked.map_err(|_| "it was not ready within start_timeout")?
}

async fn check_agent(agent: &Profile, findings: &mut Vec<Finding>) {
    let subject = format!("agent {}", agent.name);
    let scratch = match tempfile::tempdir() {
        Ok(scratch) => scratch,
        Err(error) => {
            return findings.push(Finding::new(
                subject,
                Health::Broken,
                format!("cannot make a temporary directory: {error}"),
            ));
        }
    };
    let workspace = agent.workspace(scratch.path(), "probe");
    let ready = async {
        check_machine(agent).await?;
        agent.settings_with_relay(&workspace).await.map_err(|failure| failure.error)
    };
    let (settings, _relay) = match ready.await {
        Ok(ready) => ready,
        Err(problem) => {
            return findings.push(Finding::new(subject, Health::Broken, format!("machine: {problem}")));
        }
    };
    findings
        .extend(workspace.is_confined.then(|| Finding::new(&subject, Health::Ok, "its sandbox can be made")));
    let probes = agent.harness.probes(&settings, &workspace.machine.path(Mount::Home));
    findings.extend(probes.is_empty().then(|| Finding::new(&subject, Health::Ok, "its settings are usable")));
    for probe in probes {
        let (health, mut text) = match output_of(agent, probe.launch, &workspace).await {
            Ok(output) => (probe.judge)(&output),
            Err(problem) => (Health::Broken, format!("{problem}; install it, or set `command`")),
        };
        agent.redactor.text(&mut text);
        findings.push(Finding::new(&subject, health, text));
        if health == Health::Broken {
            break;
        }
    }
}

/// Runs a command of the agent's as a session would: under a keeper, and with the agent's environment.
async fn output_of(agent: &Profile, launch: Launch, workspace: &Workspace) -> Result<String, String> {
    let (limits, program) = (agent.settings.limits, launch.program.display().to_string());
    let running = async {
        workspace.create()?;
        workspace.furnish(&launch)?;
        let Process { stdin, stdout, stderr, lifeline: _lifeline, exit } =
            workspace.spawn(launch, Vec::new(), limits.kill_grace).await?;
        drop(stdin);
        let (stdout, stderr, exit) = tokio::join!(read_some(stdout), read_some(stderr), exit);
        let (stdout, stderr, status) = (stdout?, stderr?, exit.map_err(io::Error::other)?);
        // Some answer on stderr.
        let output = [stdout, stderr].into_iter().find(|output| !output.trim().is_empty());
        output.ok_or_else(|| io::Error::other(format!("{program} printed nothing ({status})")))
    };
    let output = timeout(limits.start_timeout, running).await;
    output
        .map_err(|_| format!("{program} did not answer within start_timeout"))?
        .map_err(|error| error.to_string())
}

async fn read_some(pipe: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.take(MAX_PROBE_BYTES).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

async fn check_store(store: Arc<dyn Store>, place: &str) -> Result<Vec<Finding>, StoreError> {
    let damaged = |cause| StoreError::Damaged { place: place.into(), cause };
    let mut faults = Vec::from_iter(store.faults().await?.into_iter().map(damaged));
    let (mut sessions, mut events, mut after) = (0, 0, None);
    while faults.len() < MAX_STORE_FINDINGS {
        let page = store.session_ids(after, PAGE).await?;
        for id in &page {
            sessions += 1;
            match check_session(&store, id).await {
                Ok(count) => events += count,
                Err(error) => faults
                    .push(StoreError::Damaged { place: format!("session {id:?}"), cause: cause_of(error) }),
            }
        }
        let Some(last) = page.last() else { break };
        after = Some(last.clone());
    }
    if faults.is_empty() {
        let text = format!("{sessions} sessions and {events} events in {place} are whole");
        return Ok(vec![Finding::new(STORE, Health::Ok, text)]);
    }
    Ok(faults.into_iter().map(|fault| Finding::new(STORE, Health::Broken, fault.to_string())).collect())
}

/// Reads all of a session as a wake and a replay would, and returns how many events it has.
async fn check_session(store: &Arc<dyn Store>, id: &SessionId) -> Result<u64, StoreError> {
    let Some(stored) = store.load(id).await? else { return Ok(0) };
    Conversation::new(id.clone(), [0; 32]).restore(stored, false)?;
    let log = Log { session: id.clone(), feed: Arc::default(), store: store.clone() };
    let (mut after, mut count, mut open) = (0, 0, HashSet::new());
    loop {
        let page = log.page(after, PAGE).await?;
        if page.erased_through > after && after > 0 {
            return Ok(count);
        }
        for event in &page.events {
            (after, count) = (event.sequence.unwrap_or(after), count + 1);
            let is_new = match &event.kind {
                EventKind::MessageAccepted { message_id, .. } => open.insert(message_id.clone()),
                _ => true,
            };
            if !is_new || !event.kind.settles().iter().all(|id| open.remove(id)) {
                return Err(log.damage_at(after));
            }
        }
        if page.events.is_empty() {
            break;
        }
    }
    for message in open {
        // One that has been settled since the log was read is no fault, and nor is an erasure.
        if store.message(id, &message).await?.is_none() && log.page(0, 0).await?.erased_through < after {
            let cause = format!("message {message:?} is in the log but not in the queue");
            return Err(StoreError::Damaged { place: String::new(), cause });
        }
    }
    Ok(count)
}

fn cause_of(error: StoreError) -> String {
    match error {
        StoreError::Damaged { cause, .. } => cause,
        other => other.to_string(),
    }
}
