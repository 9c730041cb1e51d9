//! What callers ask of a session's files: edits, rewinds, and the removal of a disk that is not used.

use std::mem::take;

use super::{Conversation, Edit, FileCommand, Fork, Receipt, Rewind, filing::Disposal, process::Process};
use crate::protocol::{Error, EventKind, Result, content::Extent, family::Birth};

impl Conversation {
    /// One that is missed rests on what has changed since, and is to be made again.
    pub(super) fn file_command(&mut self, command: FileCommand) -> Result<Receipt> {
        if self.agent().is_none() {
            return Err(Error::UnknownSession(self.id.clone()));
        }
        match command {
            FileCommand::Sync(extent) => self.owe(extent),
            FileCommand::Edit(edit) => return Ok(self.edit(*edit)),
            FileCommand::Rewind(rewind) => return self.rewind(*rewind),
            FileCommand::DropDisk { unused_since } => {
                if matches!(self.process, Process::Absent)
                    && self.updated_at <= unused_since
                    && self.files_are_at_rest()
                {
                    self.filing.disposal = Disposal::AfterSync;
                    self.owe(Extent::Whole);
                }
            }
        }
        Ok(Receipt::Done)
    }

    fn edit(&mut self, Edit { era, is_host, from, to, objects, path, is_removal }: Edit) -> Receipt {
        if self.job_number().is_some() || era != self.erased_through || from != self.holdings.mount(is_host) {
            return Receipt::Missed;
        }
        // A process is told of `/host` only if that had files when it started.
        self.process_is_stale |= is_host && from.is_none() && !self.limits.files.has_host_dir;
        *if is_host { &mut self.holdings.host } else { &mut self.holdings.user } = to;
        self.facts.objects.extend(objects);
        self.emit(None, EventKind::WorkspaceEdited { path, deleted: is_removal });
        self.note_holdings();
        Receipt::Done
    }

    fn rewind(
        &mut self,
        Rewind { before_turn_id, from_sequence, snapshot, unstored }: Rewind,
    ) -> Result<Receipt> {
        if from_sequence <= self.erased_through {
            return Err(Error::UnknownTurn(before_turn_id));
        } else if self.has_turns_to_come() {
            return Err(Error::Busy);
        } else if !matches!(self.process, Process::Absent) {
            // What it has left running could write until it is gone.
            self.kill_process();
            self.owe(Extent::Whole);
            return Ok(Receipt::Missed);
        } else if !self.files_are_at_rest() {
            return Ok(Receipt::Missed);
        }
        self.cancel_inputs(|_| true, "cancelled");
        let sequence = self.emit(None, EventKind::SessionRewound { before_turn_id, from_sequence, unstored });
        self.keep_snapshot(sequence);
        (self.holdings.user, self.holdings.transcript) = (snapshot.user, snapshot.transcript);
        self.saved.notes.clear();
        self.holdings.disk.is_rewound = true;
        self.take_up_transcript(
            snapshot.has_history,
            "it was rewound, and no transcript of that time is stored",
        );
        Ok(Receipt::Done)
    }

    /// Says whether the session was new.
    pub(super) fn be_forked(
        &mut self,
        Fork { mut birth, budget_usd, source, before_turn_id, recap }: Fork,
    ) -> bool {
        if !self.take_birth(&mut birth) {
            return false;
        }
        let has_history = !recap.is_empty();
        self.saved.budget_usd = budget_usd;
        self.emit(None, EventKind::SessionForked { source, before_turn_id, recap });
        self.take_up_transcript(has_history, "it was forked, and no transcript of that time is stored");
        if has_history && self.holdings.user.is_some() {
            self.tell_agent_later("You now work in a copy of your files. If its path differs, use no path of the old directory.".into());
        }
        true
    }

    /// Takes what a child or a fork begins with, unless the session exists.
    pub(super) fn take_birth(&mut self, birth: &mut Birth) -> bool {
        if self.exists {
            return false;
        }
        (self.agent, self.labels, self.ancestors) =
            (take(&mut birth.agent), take(&mut birth.labels), take(&mut birth.ancestors));
        (self.holdings, self.overrides) = (take(&mut birth.holdings), take(&mut birth.overrides).into());
        self.facts.overrides = Some(self.overrides.clone());
        self.facts.shared.extend(self.holdings.roots());
        self.note_holdings();
        true
    }

    /// The next process resumes the transcript that the session now holds, in a home that has nothing else.
    fn take_up_transcript(&mut self, has_history: bool, why_not: &str) {
        self.saved.native = self.holdings.transcript.as_ref().map(|transcript| transcript.native.clone());
        (self.saved.has_history, self.holdings.disk.has_wrong_home) = (has_history, true);
        if self.saved.native.is_none() {
            self.discard_transcript(why_not.into());
        }
        self.note_holdings();
    }
}
