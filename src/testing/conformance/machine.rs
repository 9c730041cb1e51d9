//! What every [`Driver`] must do. [`machine_conformance_suite!`](crate::machine_conformance_suite) makes a test of each
//! check. The machine needs `/bin/sh` and the usual utilities.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    os::unix::ffi::OsStrExt,
    sync::Arc,
    time::Duration,
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    task::spawn_blocking,
};

use super::rig::soon;
use crate::{
    FileKind,
    machine::{Command, Dir, Driver, Entry, Machine, Mount, Process, Site},
};

/// Makes a test of each [check of a machine](crate::testing::conformance::machine), for this [`Driver`].
#[macro_export]
macro_rules! machine_conformance_suite {
    ($driver:expr) => {
        $crate::machine_conformance_suite!(
            $driver,
            a_process_and_the_port_see_the_same_files,
            no_link_is_followed_and_nothing_special_is_read,
            a_write_is_whole_or_nothing,
            a_stamp_never_hides_a_write,
            a_disk_lasts_until_it_is_destroyed,
            a_process_has_its_stdio_and_only_its_variables,
            nothing_outlives_its_lifeline
        );
    };
    ($driver:expr, $($check:ident),+) => {$(
        #[tokio::test]
        async fn $check() {
            $crate::testing::conformance::machine::$check($driver).await;
        }
    )+};
}

struct Rig {
    machine: Arc<dyn Machine>,
    site: Site,
    _dir: TempDir,
}

impl Rig {
    async fn new(driver: &impl Driver) -> Self {
        let (dir, name) = (tempfile::tempdir().unwrap(), format!("{:032x}", rand::random::<u128>()));
        let site = Site {
            name,
            data_dir: dir.path().canonicalize().unwrap(),
            workspace: None,
            protected: Arc::default(),
        };
        let rig = Self { machine: driver.machine(site.clone()), site, _dir: dir };
        rig.blocking(|machine| machine.create().unwrap()).await;
        rig
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&dyn Machine) -> T + Send + 'static) -> T {
        let machine = self.machine.clone();
        soon(spawn_blocking(move || work(&*machine))).await.unwrap()
    }

    async fn in_user<T: Send + 'static>(&self, work: impl FnOnce(&dyn Dir) -> T + Send + 'static) -> T {
        self.blocking(|machine| work(&*machine.open(Mount::User).unwrap())).await
    }

    async fn spawn(&self, script: &str) -> Process {
        let env = [("PATH".into(), "/usr/bin:/bin".into()), ("GIVEN".into(), "a b".into())].into();
        let (args, piped) = (vec!["-c".into(), script.into()], [("PIPED".into(), "secret".into())].into());
        let command = Command {
            program: "/bin/sh".into(),
            args,
            env,
            piped,
            kill_grace: Duration::from_secs(1),
            services: Vec::new(),
        };
        soon(self.machine.spawn(command)).await.unwrap()
    }

    async fn shell(&self, script: &str) -> String {
        let (Process { mut stdout, lifeline: _held, exit, .. }, mut text) =
            (self.spawn(script).await, String::new());
        soon(stdout.read_to_string(&mut text)).await.unwrap();
        assert_eq!(soon(exit).await.unwrap(), "exit status: 0", "{script}: {text}");
        text
    }

    async fn finish(self) {
        self.blocking(|machine| machine.destroy().unwrap()).await;
    }
}

fn write(dir: &dyn Dir, name: &str, kind: FileKind, text: &str) {
    dir.write(name.as_ref(), kind, &mut text.as_bytes()).unwrap();
}

fn read(dir: &dyn Dir, name: &str, offset: u64) -> io::Result<String> {
    dir.read(name.as_ref(), offset).and_then(io::read_to_string)
}

fn entry(dir: &dyn Dir, name: impl AsRef<OsStr>) -> Option<Entry> {
    dir.list().unwrap().into_iter().find(|entry| entry.name == name.as_ref())
}

/// With their kinds, and any name.
pub async fn a_process_and_the_port_see_the_same_files(driver: impl Driver) {
    let rig = Rig::new(&driver).await;
    rig.blocking(|machine| {
        let user = machine.open(Mount::User).unwrap();
        write(&*user, "dir", FileKind::Directory, "");
        write(&*user.open("dir".as_ref()).unwrap(), "run", FileKind::Executable, "#!/bin/sh\necho ran");
        write(&*user, "link", FileKind::Link, "dir/run");
        write(&*machine.open(Mount::Host).unwrap(), "given", FileKind::File, "by the host");
    })
    .await;
    let [host, home] = [Mount::Host, Mount::Home].map(|mount| rig.machine.path(mount).display().to_string());
    let script = format!(
        r#"./link; cat '{host}/given'; echo note > '{home}/kept'; printf 12345 > "$(printf 'a\n\377')""#
    );
    assert_eq!(rig.shell(&script).await, "ran\nby the host");
    rig.blocking(|machine| {
        let user = machine.open(Mount::User).unwrap();
        let odd = entry(&*user, OsStr::from_bytes(b"a\n\xff")).unwrap();
        assert_eq!((odd.kind, odd.size), (Some(FileKind::File), 5));
        assert_eq!(
            entry(&*user.open("dir".as_ref()).unwrap(), "run").unwrap().kind,
            Some(FileKind::Executable)
        );
        assert_eq!(user.read_link("link".as_ref()).unwrap(), "dir/run");
        user.rename(odd.name.as_ref(), "dir/plain".as_ref())
            .and_then(|()| user.rename("dir/plain".as_ref(), "plain".as_ref()))
            .unwrap();
        assert_eq!(read(&*user, "plain", 3).unwrap(), "45");
        assert!(user.remove("dir".as_ref()).is_err(), "it removed a directory that was not empty");
        assert_eq!(read(&*machine.open(Mount::Home).unwrap(), "kept", 0).unwrap(), "note\n");
    })
    .await;
    rig.finish().await;
}

/// Nor does a name lead upwards.
pub async fn no_link_is_followed_and_nothing_special_is_read(driver: impl Driver) {
    let rig = Rig::new(&driver).await;
    rig.shell("mkdir dir; echo kept > dir/file; ln -s dir to-dir; ln -s dir/file to-file; mkfifo fifo").await;
    rig.in_user(|user| {
        assert!(["to-dir", "..", "dir/..", "fifo"].iter().all(|name| user.open(name.as_ref()).is_err()));
        assert!(["to-file", "dir/file", "fifo", "dir"].iter().all(|name| read(user, name, 0).is_err()));
        assert_eq!(
            ["to-dir", "fifo"].map(|name| entry(user, name).unwrap().kind),
            [Some(FileKind::Link), None]
        );
        assert!(user.rename("to-dir/file".as_ref(), "moved".as_ref()).is_err());
        write(user, "to-file", FileKind::File, "new");
        user.remove("to-dir".as_ref()).unwrap();
        assert_eq!(read(&*user.open("dir".as_ref()).unwrap(), "file", 0).unwrap(), "kept\n");
    })
    .await;
    rig.finish().await;
}

/// And it leaves nothing beside the file.
pub async fn a_write_is_whole_or_nothing(driver: impl Driver) {
    struct Broken;

    impl io::Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::BrokenPipe.into())
        }
    }

    let rig = Rig::new(&driver).await;
    rig.in_user(|user| {
        write(user, "file", FileKind::File, "old");
        assert!(
            user.write("file".as_ref(), FileKind::File, &mut io::Read::chain(&b"new"[..], Broken)).is_err()
        );
        assert_eq!((read(user, "file", 0).unwrap().as_str(), user.list().unwrap().len()), ("old", 1));
    })
    .await;
    rig.finish().await;
}

/// Even one of the same size, with the time of modification put back.
pub async fn a_stamp_never_hides_a_write(driver: impl Driver) {
    let (rig, mut stamps) = (Rig::new(&driver).await, Vec::new());
    for digit in 0..10 {
        rig.shell(&format!("echo {digit} > file; touch -t 202001010000 file; sleep 0.0{digit}")).await;
        let stamp = rig.in_user(|user| entry(user, "file").unwrap().stamp).await;
        assert!(stamp.is_none() || !stamps.contains(&stamp));
        stamps.push(stamp);
    }
    rig.finish().await;
}

/// A mode that a process has set does not stand in the way. One that is made again has another identity.
pub async fn a_disk_lasts_until_it_is_destroyed(driver: impl Driver) {
    let mut rig = Rig::new(&driver).await;
    rig.shell("mkdir dir; touch dir/file; chmod 500 dir").await;
    let first = rig.in_user(|user| user.identity().unwrap()).await;
    rig.machine = driver.machine(rig.site.clone());
    rig.blocking(move |machine| {
        let open = || machine.open(Mount::User);
        machine.release().and_then(|()| machine.create()).unwrap();
        assert!(entry(&*open().unwrap(), "dir").is_some());
        let user = open().unwrap();
        user.open("dir".as_ref())
            .and_then(|dir| dir.remove("file".as_ref()))
            .and_then(|()| user.remove("dir".as_ref()))
            .unwrap();
        assert_eq!((open().unwrap().list().unwrap(), &open().unwrap().identity().unwrap()), (vec![], &first));
        machine.destroy().and_then(|()| machine.destroy()).unwrap();
        assert_eq!(open().err().map(|error| error.kind()), Some(ErrorKind::NotFound));
        machine.create().unwrap();
        assert_ne!(open().unwrap().identity().unwrap(), first);
    })
    .await;
    rig.finish().await;
}

/// And its exit status is reported.
pub async fn a_process_has_its_stdio_and_only_its_variables(driver: impl Driver) {
    let rig = Rig::new(&driver).await;
    let script = r#"cat; echo "$GIVEN,$HOME,$CARGO_PKG_NAME,$(cat /dev/fd/$PIPED)"; echo oops >&2; exit 3"#;
    let Process { mut stdin, mut stdout, mut stderr, lifeline: _held, exit } = rig.spawn(script).await;
    stdin.write_all(b"in,").await.unwrap();
    drop(stdin);
    let (mut out, mut err) = (String::new(), String::new());
    soon(async { tokio::try_join!(stdout.read_to_string(&mut out), stderr.read_to_string(&mut err)) })
        .await
        .unwrap();
    assert_eq!(
        (&*out, &*err, &*soon(exit).await.unwrap()),
        ("in,a b,,,secret\n", "oops\n", "exit status: 3")
    );
    rig.finish().await;
}

/// Not even what has left its session and ignores signals.
pub async fn nothing_outlives_its_lifeline(driver: impl Driver) {
    let rig = Rig::new(&driver).await;
    let Process { stdout, lifeline, exit, .. } =
        rig.spawn(r#"setsid sh -c 'trap "" TERM HUP; echo up; sleep 600' & sleep 600"#).await;
    let mut lines = BufReader::new(stdout).lines();
    assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "up");
    drop(lifeline);
    soon(exit).await.unwrap();
    // Each of them had the pipe open.
    assert_eq!(soon(lines.next_line()).await.unwrap(), None);
    rig.finish().await;
}
