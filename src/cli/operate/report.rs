//! `steerage ls`, `show`, `usage` and `tree`.

use std::{collections::HashSet, iter, time::Duration};

use serde::Deserialize;
use steerage::{SessionInfo, Spend, SpendReport, Status, Timestamp, Tree};

use super::{
    Desk, query,
    requests::{describe_approval, describe_question, pending},
};
use crate::{
    error::CliError,
    terminal::{DIM, note, plain, print, print_table},
};

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only those with this status
    #[arg(long, value_parser = ["idle", "queued", "running", "requires_action", "waiting", "paused"])]
    status: Option<String>,
    /// Only those with this label; give it again for more
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only the children of this session
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only those whose id starts so
    #[arg(long)]
    prefix: Option<String>,
    /// Begin after this id
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// The most to list, up to 1000
    #[arg(long, default_value = "100")]
    limit: u32,
}

#[derive(clap::Args)]
pub(crate) struct Period {
    /// How to group: agent, day, session or label:KEY
    #[arg(long, default_value = "agent")]
    by: String,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<String>,
    /// The last day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    sessions: Vec<SessionInfo>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Session {
    #[serde(flatten)]
    info: SessionInfo,
    awake: bool,
}

pub(super) async fn list(desk: &Desk, filter: Filter) -> Result<(), CliError> {
    let Filter { status, label, parent, prefix, after, limit } = filter;
    let mut query = query([
        ("status", status),
        ("parent", parent),
        ("prefix", prefix),
        ("after", after),
        ("limit", Some(limit.to_string())),
    ]);
    query.extend(label.into_iter().map(|label| ("label", label)));
    desk.present(desk.client.get(&["sessions"], &query).await?, |Page { sessions, next }| {
        let row = |(branch, info): (String, SessionInfo)| {
            let (id, status, queued) =
                (branch + info.id.as_str(), info.status.to_string(), info.queued.to_string());
            [id, info.agent, status, queued, dollars(info.cost_usd), ago(info.updated_at)]
        };
        let heading = ["SESSION", "AGENT", "STATUS", "QUEUED", "COST", "CHANGED"].map(String::from);
        print_table(iter::once(heading).chain(as_trees(sessions, None).into_iter().map(row)))?;
        next.into_iter().for_each(|id| note(DIM, &format!("there are more: go on with --after {id:?}\n")));
        Ok(())
    })
}

/// Each session with the lines that lead to it. One whose parent is not listed stands at the top.
fn as_trees(mut sessions: Vec<SessionInfo>, indent: Option<&str>) -> Vec<(String, SessionInfo)> {
    let ids = HashSet::<_>::from_iter(sessions.iter().map(|info| info.id.clone()));
    let tops =
        Vec::from_iter(sessions.extract_if(.., |info| !info.ancestors.iter().any(|id| ids.contains(id))));
    let (count, mut rows) = (tops.len(), Vec::new());
    for (nth, top) in (1..).zip(tops) {
        let lines = if nth == count { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        let [branch, below] =
            lines.map(|line| indent.map(|indent| format!("{indent}{line}")).unwrap_or_default());
        let descendants = sessions.extract_if(.., |info| info.ancestors.contains(&top.id)).collect();
        rows.push((branch, top));
        rows.extend(as_trees(descendants, Some(&below)));
    }
    rows
}

pub(super) async fn show(desk: &Desk, id: &str) -> Result<(), CliError> {
    let answer = desk.client.get(&["sessions", id], &vec![]).await?;
    let (approvals, questions) = pending(&desk.client, Some(id)).await?;
    desk.present(answer, |Session { info, awake }| {
        let reason = info.status_reason.unwrap_or_else(|| {
            if info.status == Status::Idle { "it has no work" } else { "the agent is at work" }.into()
        });
        print(&plain(&format!("{} is {}: {reason}", info.id, info.status)))?;
        let budget = info.budget_usd.map(|cap| format!(" of {}", dollars(Some(cap)))).unwrap_or_default();
        let facts = [
            ("agent", format!("{}, {}", info.agent, if awake { "awake" } else { "asleep" })),
            ("queued", info.queued.to_string()),
            ("cost", dollars(info.cost_usd) + &budget),
            ("changed", format!("{}, at sequence {}", ago(info.updated_at), info.last_sequence)),
        ];
        let rows = facts
            .into_iter()
            .chain(info.descendants_cost_usd.map(|cost| ("descendants", dollars(Some(cost)))))
            .chain(info.parent.map(|parent| ("parent", parent.to_string())))
            .chain(info.goal.map(|goal| ("goal", super::goal::describe(&goal))))
            .chain(info.labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))))
            .chain(approvals.iter().map(|approval| ("approval", describe_approval(approval))))
            .chain(questions.iter().map(|question| ("question", describe_question(question))));
        print_table(rows.map(|(name, value)| [format!("  {name}"), value]))
    })
}

pub(super) async fn usage(desk: &Desk, Period { by, from, to }: Period) -> Result<(), CliError> {
    let heading = [&by.to_uppercase(), "COST", "INPUT", "CACHED", "OUTPUT"].map(String::from);
    let answer = desk.client.get(&["usage"], &query([("by", Some(by)), ("from", from), ("to", to)])).await?;
    desk.present(answer, |SpendReport { total, groups, .. }| {
        let row = |(key, Spend { usage, cost_usd, .. }): (String, _)| {
            let [input, cached, output] =
                [usage.input_tokens, usage.cached_input_tokens, usage.output_tokens]
                    .map(|count| count.to_string());
            [key, dollars(cost_usd), input, cached, output]
        };
        let groups =
            groups.into_iter().map(|group| (group.key.unwrap_or_else(|| "(none)".into()), group.spend));
        print_table(iter::once(heading).chain(groups.chain([("(all)".into(), total)]).map(row)))
    })
}

pub(super) async fn tree(desk: &Desk) -> Result<(), CliError> {
    desk.present(desk.client.get(&["tree"], &vec![]).await?, |tree: Tree| print(&plain(&tree.to_string())))
}

fn dollars(amount: Option<f64>) -> String {
    amount.map_or_else(|| "-".into(), |amount| format!("${amount:.4}"))
}

/// In its largest unit.
fn ago(time: Timestamp) -> String {
    let span =
        humantime::format_duration(Duration::from_secs(Timestamp::now().since(time).as_secs())).to_string();
    format!("{} ago", span.split(' ').next().unwrap_or_default())
}
