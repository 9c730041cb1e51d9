//! When a session's files are synced, and what waits for that.
//!
//! One job runs at a time. No outcome is logged before a collect that began after its turn, and no agent is started or
//! prompted while its disk is behind the store.

use std::{collections::VecDeque, mem};

use super::{Conversation, Input, ending::Outcome, process::Process, turn::Turn};
use crate::protocol::{
    Actor, EventKind, Failure, FailureCode, SyncReport, Timestamp,
    content::{Done, Extent, Job, Snapshot, Task},
    files::MAX_LISTED,
    record::Revision,
};

const MAX_NOTES: usize = 8;
/// How many paths a note to the agent names.
const MAX_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Filing {
    owed: Option<Extent>,
    running: Option<Running>,
    jobs: u64,
    /// A job may rest only on what is stored, which the holdings are from this revision.
    pub stored_at: Revision,
    /// A process is to start once its disk is ready.
    pub launch: Option<Launch>,
    pub disposal: Disposal,
    /// What the agent has said since a turn ended, while that turn's outcome waits for its sync.
    pub held: VecDeque<Input>,
    /// How the last collect went: with what it left only on the disk.
    last: Option<Result<Vec<String>, String>>,
}

struct Running {
    task: Task,
    since: Timestamp,
    is_taken: bool,
    /// How many of the outcomes that wait it covers.
    endings: usize,
}

#[derive(PartialEq)]
pub(super) enum Launch {
    New,
    /// It is on the machine already.
    Spare,
}

/// How far the removal of an unused disk has come.
#[derive(Default, PartialEq)]
pub(super) enum Disposal {
    #[default]
    Kept,
    AfterSync,
    Due,
}

impl Conversation {
    pub(super) fn syncs_files(&self) -> bool {
        self.limits.files.are_synced && self.place.is_some() && !self.saved.is_erasing
    }

    pub(super) fn owe(&mut self, extent: Extent) {
        if self.syncs_files() && (extent == Extent::Whole || self.limits.files.has_hot_paths) {
            self.filing.owed = self.filing.owed.max(Some(extent));
        }
    }

    pub(super) fn files_are_at_rest(&self) -> bool {
        self.filing.running.is_none() && self.filing.owed.is_none() && self.saved.unsynced.is_empty()
    }

    /// Once nothing is owed and all is stored: what the last collect left only on the disk, or why it failed.
    pub(crate) fn sync_outcome(&self, stored: Revision) -> Option<Result<&[String], &str>> {
        let last =
            self.filing.last.as_ref().map_or(Ok(&[][..]), |last| last.as_deref().map_err(String::as_str));
        (self.files_are_at_rest() && stored >= self.filing.stored_at).then_some(last)
    }

    /// The number of the job that is wanted. Any other is to be stopped.
    pub(crate) fn job_number(&self) -> Option<u64> {
        self.filing.running.as_ref().map(|_| self.filing.jobs)
    }

    /// It need not wait for the next commit, so a quick sync adds none to a turn.
    pub(crate) fn take_job(&mut self, stored: Revision) -> Option<Job> {
        let running =
            self.filing.running.as_mut().filter(|it| !it.is_taken && stored >= self.filing.stored_at)?;
        running.is_taken = true;
        Some(Job {
            number: self.filing.jobs,
            task: running.task,
            holdings: self.holdings.clone(),
            native: self.saved.native.clone(),
            era: self.erased_through,
            is_alone: matches!(self.process, Process::Absent | Process::Awaited)
                || self.filing.launch == Some(Launch::New),
            precedes_start: self.filing.launch.is_some(),
        })
    }

    pub(crate) fn outcome_awaits_sync(&self) -> bool {
        !self.saved.unsynced.is_empty()
    }

    pub(super) fn sync_deadline(&self) -> Option<Timestamp> {
        Some(self.filing.running.as_ref()?.since + self.limits.sync_timeout)
    }

    /// Whether the sync is all that the session waits for.
    pub(super) fn only_syncs(&self) -> bool {
        let is_quiet = matches!(self.process, Process::Ready(_)) && !self.process.is_busy();
        is_quiet || self.holds_output() || self.filing.launch.is_some()
    }

    pub(super) fn holds_output(&self) -> bool {
        self.outcome_awaits_sync() && matches!(self.process, Process::Ready(_))
    }

    pub(super) fn drive_files(&mut self) {
        if !self.syncs_files() {
            (self.filing.running, self.filing.owed) = (None, None);
            self.publish(self.saved.unsynced.len());
            return self.launch();
        } else if self.filing.running.is_some()
            || matches!(self.process, Process::Closing { .. } | Process::Killed { .. })
        {
            return;
        }
        let (disk, is_ready) = (&self.holdings.disk, matches!(self.process, Process::Ready(_)));
        let (host_is_behind, is_launching) = (disk.host != self.holdings.host, self.filing.launch.is_some());
        let is_behind =
            host_is_behind || disk.user != self.holdings.user || is_launching && disk.has_wrong_home;
        // While the agent works, a write to its files could be overwritten with nobody told.
        let is_between_turns = is_ready && !self.process.is_busy() && self.saved.speaker().is_none();
        let task = match self.filing.owed.take() {
            Some(extent) => Task::Collect(extent),
            None if self.filing.disposal == Disposal::Due => Task::Destroy,
            None if is_behind && (is_launching || is_between_turns) => Task::Materialize { only_host: false },
            None if host_is_behind && is_ready => Task::Materialize { only_host: true },
            None => return self.launch(),
        };
        self.filing.jobs += 1;
        self.filing.running =
            Some(Running { task, since: self.now, is_taken: false, endings: self.saved.unsynced.len() });
    }

    pub(super) fn sync_timed_out(&mut self) {
        let cause =
            format!("it took {} (sync_timeout)", humantime::format_duration(self.limits.sync_timeout));
        // Or no agent could ever remove what makes it slow. Nothing that is not stored is written over.
        let launch = self.filing.launch.take_if(|_| {
            self.holdings.disk.exists
                && self.filing.running.as_ref().is_some_and(|it| matches!(it.task, Task::Collect(_)))
        });
        self.job_ended(self.job_number(), Err(cause.clone()));
        if launch.is_some() {
            self.filing.launch = launch;
            self.tell_agent_later(format!(
                "Your files could not be stored: {cause}. Remove what is large, or name it in .gitignore."
            ));
        }
    }

    pub(super) fn job_ended(&mut self, number: Option<u64>, result: Result<Done, String>) {
        let is_wanted = number == self.job_number();
        let Some(Running { task, endings, .. }) = self.filing.running.take_if(|_| is_wanted) else { return };
        if let (true, Process::Ready(live)) = (endings > 0, &mut self.process) {
            live.last_progress = self.now;
        }
        let problem = match result {
            Ok(done) => self.adopt(task, done, endings),
            Err(cause) => Some(self.job_failed(task, &cause)),
        };
        if task != Task::Collect(Extent::Whole) {
            return;
        }
        if let Some(error) = problem {
            self.fail_unsynced(endings, &error);
        }
        self.publish(endings);
    }

    /// Says what is wrong, if edits have been lost.
    fn adopt(
        &mut self,
        task: Task,
        Done { mut holdings, objects, report, ignored, was_reset }: Done,
        endings: usize,
    ) -> Option<String> {
        holdings.disk.exists |= matches!(self.process, Process::Ready(_)) && !was_reset;
        self.filing.disposal = match mem::take(&mut self.filing.disposal) {
            Disposal::AfterSync if task != Task::Collect(Extent::Whole) => Disposal::AfterSync,
            Disposal::AfterSync if report.skipped.is_empty() && matches!(self.process, Process::Absent) => {
                // Stored first, so that a disk which is half removed proves nothing.
                (holdings.disk.exists, holdings.disk.identity) = (false, None);
                if !ignored.is_empty() {
                    self.saved.notes.push("Your workspace was unused, and was made again from the store without `scratch` and what .gitignore names.".into());
                }
                Disposal::Due
            }
            _ => Disposal::Kept,
        };
        if holdings != self.holdings || !objects.is_empty() {
            self.holdings = holdings;
            self.facts.objects.extend(objects);
            self.note_holdings();
        }
        if let Task::Collect(_) = task {
            let skipped = report.skipped.iter().map(|it| it.path.clone());
            self.filing.last = Some(Ok(skipped.chain(ignored).take(MAX_LISTED).collect()));
        }
        self.tell_of_sync(task, report);
        was_reset.then(|| self.workspace_was_reset(endings))
    }

    fn job_failed(&mut self, task: Task, cause: &str) -> String {
        let error = format!("the workspace could not be synced: {cause}");
        (self.filing.last, self.filing.disposal) = (Some(Err(error.clone())), Disposal::Kept);
        if self.filing.launch.is_some() || matches!(task, Task::Materialize { .. }) {
            self.give_up_on_process(Failure::transient(FailureCode::Workspace, error.clone()));
        } else {
            self.note_noise(error.clone());
        }
        error
    }

    fn fail_unsynced(&mut self, endings: usize, error: &str) {
        let mut has_failed = false;
        for ending in self.saved.unsynced.iter_mut().take(endings) {
            if let Outcome::Completed | Outcome::Segment = ending.outcome {
                (ending.outcome, has_failed) =
                    (Outcome::Failed(Failure::transient(FailureCode::Workspace, error)), true);
            }
        }
        if has_failed {
            self.pause_goal(Actor::Runtime, "turn_failed", None);
        }
    }

    fn publish(&mut self, endings: usize) {
        for ending in Vec::from_iter(self.saved.unsynced.drain(..endings)) {
            self.settle(ending);
        }
    }

    fn workspace_was_reset(&mut self, endings: usize) -> String {
        let ended = self.saved.unsynced.first().filter(|_| endings > 0).map(|ending| &ending.turn);
        let lost = ended.or(self.saved.turn.as_ref().filter(|turn| turn.may_have_unsynced_edits()));
        let (stamp, lost_turn_id) = (lost.map(Turn::stamp), lost.map(|turn| turn.id.clone()));
        let edits = match (&lost_turn_id, ended) {
            (Some(id), Some(_)) => format!("The edits of your last turn ({id}) are gone, as are"),
            (Some(id), None) => format!("Your latest edits in this turn ({id}) are gone, as are"),
            _ => "All that may be gone is".into(),
        };
        self.tell_agent_later(format!(
            "Your workspace was lost, and has been restored from the store. {edits} `scratch` and what .gitignore names."
        ));
        self.emit(stamp, EventKind::WorkspaceReset { lost_turn_id });
        if self.filing.launch.is_none() {
            self.kill_process();
        }
        "the workspace vanished, and the turn's edits with it; the stored files are back for the next turn"
            .into()
    }

    fn tell_of_sync(&mut self, task: Task, report: SyncReport) {
        // What is skipped at every sync is reported once.
        let paths = String::from_iter(report.skipped.iter().map(|it| it.path.as_str()));
        let digest = (!paths.is_empty()).then(|| format!("{:.8}", blake3::hash(paths.as_bytes()).to_hex()));
        let skips_anew = task == Task::Collect(Extent::Whole)
            && mem::replace(&mut self.saved.skipped, digest) != self.saved.skipped;
        self.dirty |= skips_anew;
        let skips_anew = skips_anew && !paths.is_empty();
        if skips_anew {
            let named = &report.skipped[..report.skipped.len().min(MAX_NAMED)];
            self.tell_agent_later(format!(
                "These could not be stored, and are lost if the disk is: {}",
                serde_json::json!(named)
            ));
        }
        if !report.conflicts.is_empty() {
            let named = &report.conflicts[..report.conflicts.len().min(MAX_NAMED)];
            self.tell_agent_later(format!(
                "These were also changed elsewhere. Your version is at keptAs: {}",
                serde_json::json!(named)
            ));
        }
        if skips_anew
            || !(report.changed.is_empty() && report.deleted.is_empty() && report.conflicts.is_empty())
        {
            let turn = self
                .saved
                .unsynced
                .first()
                .map(|ending| &ending.turn)
                .or(self.saved.turns().find(|turn| turn.started > 0));
            self.emit(turn.map(Turn::stamp), EventKind::WorkspaceSynced { report });
        }
    }

    /// It comes before the next prompt.
    pub(super) fn tell_agent_later(&mut self, note: String) {
        self.saved.notes.push(note);
        self.saved.notes.drain(..self.saved.notes.len().saturating_sub(MAX_NOTES));
        self.dirty = true;
    }

    /// The holdings have changed. That alone is no activity, as retention counts it.
    pub(super) fn note_holdings(&mut self) {
        self.has_new_holdings = true;
        self.filing.stored_at = self.revision();
    }

    /// Keeps the files and the transcript as they are now, beside the event with this sequence.
    pub(super) fn keep_snapshot(&mut self, sequence: u64) {
        let snapshot = Snapshot {
            user: self.holdings.user,
            transcript: self.holdings.transcript.clone(),
            has_history: self.saved.has_history,
        };
        self.facts.snapshots.pop_if(|(last, _)| *last == sequence);
        self.facts.snapshots.push((sequence, snapshot));
        self.dirty = true;
    }
}
