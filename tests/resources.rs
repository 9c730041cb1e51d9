//! What concerns the whole process: its disk, its memory, its threads and its descriptors.
//!
//! It is one test, so that nothing else runs while these are limited or counted.

mod common;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use steerage::{Agent, Error, StoreError};
use tokio::signal::unix::{SignalKind, signal};

use self::common::{process::BINARY, *};

#[test]
fn a_full_disk_a_stalled_reader_and_many_sessions_leave_no_mark() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_keep_alive(millis(50)).build();
    runtime.unwrap().block_on(async {
        memory_is_flat_over_a_million_deltas_with_a_stalled_reader().await;
        threads_and_descriptors_return_to_their_baseline().await;
        a_full_disk_refuses_sends_and_recovers_when_there_is_room().await;
    });
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

async fn memory_is_flat_over_a_million_deltas_with_a_stalled_reader() {
    let place = Place::new();
    let (_runtime, session) = place.start(Agent::fake_command([BINARY, "fake"])).await;
    let mut stalled = session.events(0);
    let mut resident = Vec::new();
    for turn in 0..100 {
        ask(&session, "[[flood 10000]]").await;
        if turn == 0 {
            next_of(&mut stalled, "turn.started").await;
        }
        resident.push(resident_kib());
    }
    println!("resident KiB after 10, 50 and 100 turns: {:?}", [resident[9], resident[49], resident[99]]);
    // The last 90 turns carry 18 MB of text, three times over.
    assert!(resident[99] < resident[9] + 2_048, "{resident:?}");
}

async fn threads_and_descriptors_return_to_their_baseline() {
    let counts = || ["/proc/self/task", "/proc/self/fd"].map(|dir| std::fs::read_dir(dir).unwrap().count());
    let place = Place::new();
    let (runtime, first) = place.start(Agent::fake_command([BINARY, "fake"]).idle_timeout(millis(0))).await;
    ask(&first, "hi").await;
    asleep(&runtime, &first).await;
    // Threads for blocking work leave by themselves, so a higher count may be passed on the way.
    let baseline = counts();
    let talk = async |id: usize| ask(&runtime.session(id.to_string()).unwrap(), "hi").await;
    for batch in 0..10 {
        futures::future::join_all((batch * 100..(batch + 1) * 100).map(talk)).await;
    }
    eventually(|| {
        counts()[0] <= baseline[0] && counts()[1] <= baseline[1] && runtime.tree().children.len() == 2
    })
    .await;
    println!("threads and descriptors: {baseline:?} before 1,000 sessions, {:?} after", counts());
    assert_eq!(place.processes(), []);
}

async fn a_full_disk_refuses_sends_and_recovers_when_there_is_room() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = place.start(fake().tool(tool)).await;
    let (running, queued) =
        (send(&session, "[[once tool gate {}]][[say one]]").await, send(&session, "[[say two]]").await);
    let call = gate.reached().await;
    let stored = log(&session).await.len() as u64;
    let mut reader = session.events(stored);

    // No file may grow. Handling the signal makes that an error, as on a full disk, and not the end.
    let _handled = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).unwrap();
    let room = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(0), ..room }).unwrap();
    let refused = soon(runtime.session("new").unwrap().send("refused")).await;
    call.send(()).unwrap();
    asleep(&runtime, &session).await;
    let heard = futures::FutureExt::now_or_never(reader.next());
    setrlimit(Resource::Fsize, room).unwrap();

    assert!(matches!(refused, Err(Error::Store(StoreError::Unavailable { .. }))), "{refused:?}");
    assert!(heard.is_none(), "{heard:?} was not stored");
    assert_eq!([output(&running).await, output(&queued).await], ["one", "two"]);
    assert_eq!(runtime.session("new").unwrap().info().await.unwrap(), None);
    checked_log(&session).await;
}
