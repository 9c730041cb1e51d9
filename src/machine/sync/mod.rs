//! Keeps a machine's disk and the store in step. All of it blocks.
//!
//! A session stores two trees: what its files are, and what its disk was last known to hold. A collect reads the disk
//! and merges; only once that is committed does a materialize write to the disk. So a crash at any step loses nothing.

mod collect;
mod diff;
mod edit;
mod ignore;
mod materialize;
mod memo;
mod merge;
mod sweep;
mod transcript;
mod tree;
mod vault;

#[cfg(test)]
mod tests;

use std::{io, path::Path};

use self::{collect::Collector, materialize::Materializer, merge::Merger, sweep::Sweeper, transcript::Found};
pub(crate) use self::{
    edit::{Change, Precondition},
    memo::Memos,
    tree::Node,
    vault::{SyncError, Synced, Vault},
};
use super::{Machine, Mount, Workspace, local, paths::unless_missing};
use crate::protocol::{
    SyncReport,
    content::{Disk, Done, Extent, Job, Task, Whereabouts},
    files::shown,
    settings::FileSettings,
};

pub(crate) struct Syncer<'a> {
    pub workspace: &'a Workspace,
    pub settings: &'a FileSettings,
    /// Of the job's native session, if its harness keeps a transcript that can be stored.
    pub whereabouts: Option<Whereabouts>,
    pub vault: Vault,
}

impl Syncer<'_> {
    pub(crate) fn run(mut self, job: &Job, memos: &mut Option<Memos>) -> Synced<Done> {
        let mut done = Done { holdings: job.holdings.clone(), ..Done::default() };
        if job.is_alone {
            self.workspace.machine.release()?;
        }
        match job.task {
            Task::Collect(extent) => self.collect(job, extent, memos, &mut done)?,
            Task::Materialize { only_host } => self.materialize(job, only_host, &mut done)?,
            Task::Destroy => {
                self.workspace.remove_disk(self.whereabouts.is_none() && job.native.is_some())?;
                done.holdings.disk = Disk::default();
            }
        }
        if job.is_alone && !job.precedes_start {
            memos.take().inspect(|memos| memos.save(&*self.workspace.machine));
        }
        done.objects = self.vault.finish()?;
        Ok(done)
    }

    fn collect(
        &mut self,
        job: &Job,
        extent: Extent,
        memos: &mut Option<Memos>,
        done: &mut Done,
    ) -> Synced<()> {
        let (machine, mut is_doubtful) = (&*self.workspace.machine, false);
        if self.settings.is_managed() {
            let memos = memos.get_or_insert_with(|| Memos::load(machine).unwrap_or_default());
            is_doubtful = self.collect_user(machine, extent, memos, done)?;
            if job.precedes_start {
                self.collect_seed(memos, done)?;
                if is_doubtful || unless_missing(machine.open(Mount::Host))?.is_none() {
                    done.holdings.disk.host = None;
                }
            }
        }
        if extent == Extent::Whole && !done.holdings.disk.has_wrong_home {
            self.collect_transcript(job, is_doubtful, done)?;
        }
        Ok(())
    }

    /// Says whether the disk may have lost writes.
    fn collect_user(
        &mut self,
        machine: &dyn Machine,
        extent: Extent,
        memos: &mut Memos,
        done: &mut Done,
    ) -> Synced<bool> {
        let Done { holdings, report, ignored, was_reset, .. } = done;
        let (top, disk, mount) =
            (unless_missing(machine.open(Mount::User))?, &mut holdings.disk, Path::new("user"));
        let identity = top.as_ref().map(|top| top.identity().map(|it| (it, machine.boot()))).transpose()?;
        let is_doubtful = disk.identity != identity || top.is_none();
        if extent == Extent::HotPaths && (top.is_none() || is_doubtful && disk.identity.is_some()) {
            return Err(io::Error::other("the workspace has vanished, or been replaced").into());
        }
        let is_replaced =
            disk.identity.as_ref().zip(identity.as_ref()).is_some_and(|(then, now)| then.0 != now.0);
        *was_reset = disk.exists && (top.is_none() || is_replaced);
        if is_replaced {
            self.workspace.forget_setup()?;
        }
        let Some(top) = top else {
            *disk = Disk { has_wrong_home: disk.has_wrong_home, ..Disk::default() };
            return Ok(true);
        };
        let only = (extent == Extent::HotPaths).then_some(&self.settings.hot_paths[..]);
        let vault = &mut self.vault;
        let mut collector = Collector::new(vault, self.settings.limits, only, report);
        let found = collector.collect(&*top, mount, disk.user, &mut memos.user)?;
        memos.is_changed |= collector.has_read;
        (*ignored, disk.exists) = (collector.ignored, true);
        // What differs on a disk that has yet to follow a rewind is of the turns that were undone.
        let Some(found) = found.filter(|_| !disk.is_rewound) else { return Ok(is_doubtful) };
        let merged = Merger { vault, report, is_doubtful }.merge(mount, [disk.user, holdings.user, found])?;
        diff::compare(vault, mount, [holdings.user, merged], &mut |_, path, [_, now]| {
            report.add(|it| if now.is_some() { &mut it.changed } else { &mut it.deleted }, shown(path));
            Ok(())
        })?;
        (holdings.user, disk.user, disk.identity) = (merged, found, identity);
        Ok(is_doubtful)
    }

    /// `host_dir` is to `/host` what the disk is to `/user`.
    fn collect_seed(&mut self, memos: &mut Memos, Done { holdings, report, .. }: &mut Done) -> Synced<()> {
        let (vault, limits, mount, mut found) =
            (&mut self.vault, self.settings.limits, Path::new("host"), None);
        if let Some(dir) = &self.settings.host_dir {
            let unreadable =
                |error| io::Error::other(format!("cannot read host_dir {}: {error}", dir.display()));
            let mut collector = Collector::new(vault, limits, None, report);
            let top = local::open_dir(dir).map_err(unreadable)?;
            found = collector.collect(&*top, mount, holdings.seed, &mut memos.seed)?.unwrap_or(holdings.seed);
            memos.is_changed |= collector.has_read;
        }
        holdings.host = Merger { vault, report, is_doubtful: false }
            .merge(mount, [holdings.seed, holdings.host, found])?;
        holdings.seed = found;
        Ok(())
    }

    fn collect_transcript(
        &mut self,
        job: &Job,
        is_doubtful: bool,
        Done { holdings, .. }: &mut Done,
    ) -> Synced<()> {
        let (machine, vault) = (&*self.workspace.machine, &mut self.vault);
        let (Some(native), Some(whereabouts)) = (&job.native, &self.whereabouts) else {
            holdings.transcript = None;
            return Ok(());
        };
        holdings.transcript.take_if(|known| !whereabouts.fits(&known.path));
        let known = holdings.transcript.as_ref();
        let search = || whereabouts.search(&*machine.open(Mount::Home).ok()?, "".as_ref());
        let Some(path) = known.map(|known| known.path.clone()).or_else(search) else { return Ok(()) };
        let found = match transcript::collect(machine, vault, native, &path, known)? {
            // The CLI has rewritten it.
            Found::Other if !is_doubtful => transcript::collect(machine, vault, native, &path, None)?,
            found => found,
        };
        match found {
            Found::Grown(transcript) => holdings.transcript = Some(transcript),
            _ => holdings.disk.has_wrong_home = known.is_some(),
        }
        Ok(())
    }

    fn materialize(
        &mut self,
        job: &Job,
        only_host: bool,
        Done { holdings, report, .. }: &mut Done,
    ) -> Synced<()> {
        let (machine, disk) = (&*self.workspace.machine, &mut holdings.disk);
        if job.precedes_start && self.workspace.create()? {
            *disk = Disk { has_wrong_home: disk.has_wrong_home, ..Disk::default() };
            disk.identity = Some((machine.open(Mount::User)?.identity()?, machine.boot()));
        }
        let mut write = |mount, name: &str, from, to, report: &mut SyncReport| {
            let mut materializer =
                Materializer { vault: &mut self.vault, report, is_read_only: mount == Mount::Host };
            materializer.materialize(&*machine.open(mount)?, name.as_ref(), from, to).map(|()| to)
        };
        if disk.host != holdings.host {
            if disk.host.is_none() {
                self.workspace.clear(Mount::Host)?;
            }
            disk.host = write(Mount::Host, "host", disk.host, holdings.host, report)?;
        }
        if disk.user != holdings.user && !only_host {
            disk.user = write(Mount::User, "user", disk.user, holdings.user, report)?;
        }
        if job.precedes_start && std::mem::take(&mut disk.is_rewound) && self.settings.is_managed() {
            let (top, max_file_size) = (machine.open(Mount::User)?, self.settings.limits.max_file_size);
            Sweeper { vault: &mut self.vault, top: &*top, max_file_size, bin: None }.sweep(holdings.user)?;
            // It has just been compared whole, and what was set aside is no conflict.
            (disk.identity, *report) = (Some((top.identity()?, machine.boot())), SyncReport::default());
        }
        if job.precedes_start && std::mem::take(&mut disk.has_wrong_home) {
            self.workspace.clear(Mount::Home)?;
            holdings
                .transcript
                .iter()
                .try_for_each(|it| transcript::restore(machine, &mut self.vault, it))?;
        }
        disk.exists = true;
        Ok(())
    }
}
