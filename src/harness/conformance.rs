//! What every harness must do, whatever its CLI.

use std::path::Path;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{Claude, Codec, Harness, Output};
use crate::protocol::{
    frame::{Command, Frame, Part, WireId},
    launch::{Launch, Opening},
    ndjson::Line,
    settings::Settings,
};

const WIRE: WireId = WireId::from_u128(1);

/// Each harness, with what its real CLI wrote when it was started and given one prompt under [`WIRE`]. The
/// model thought, called a tool and said `Done.`
fn harnesses() -> [(&'static dyn Harness, &'static str); 1] {
    [(&Claude, include_str!("claude/one_turn.jsonl"))]
}

pub(super) fn open(harness: &dyn Harness, settings: &Settings) -> (Launch, Box<dyn Codec>, Output) {
    let opening = Opening::bare(Path::new("/home"));
    let mut out = Output::default();
    let (launch, codec) = harness.open(settings, opening, &mut out);
    (launch, codec, out)
}

fn replay<'a>(harness: &dyn Harness, lines: impl Iterator<Item = &'a [u8]>) -> Vec<Frame> {
    let (_, mut codec, mut out) = open(harness, &Settings::new("agent"));
    codec.encode(Command::Prompt { wire: WIRE, parts: vec![Part::Text("hi".into())] }, &mut out);
    lines.for_each(|line| codec.decode(Line::Whole(line), &mut out));
    out.frames
}

#[test]
fn a_recorded_turn_becomes_the_neutral_frames() {
    for (harness, recording) in harnesses() {
        let (mut story, mut streamed) = (Vec::new(), (String::new(), String::new()));
        for frame in replay(harness, recording.lines().map(str::as_bytes)) {
            story.push(match frame {
                Frame::Ready => "ready".into(),
                Frame::Taken(WIRE) => "taken".into(),
                Frame::Delta { id, text, .. } => {
                    streamed = (id, streamed.1 + &text);
                    continue;
                }
                Frame::Said { voice, id, text, .. } => {
                    assert_eq!(std::mem::take(&mut streamed), (id, text));
                    format!("{voice:?}")
                }
                Frame::CallStarted(call) => call.name,
                Frame::CallFinished { result, .. } => format!("error: {}", result.is_error),
                Frame::Finished(run) if run.answers == [WIRE] && run.usage.output_tokens > 0 => {
                    run.end.unwrap().output
                }
                Frame::Native(_) | Frame::Progress => continue,
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(story, ["ready", "taken", "Thought", "shell", "error: false", "Message", "Done."]);
    }
}

#[test]
fn neither_credentials_nor_instructions_are_in_the_command_line() {
    for (harness, _) in harnesses() {
        let mut settings = Settings::new("agent");
        settings.instructions = Some("private".into());
        settings.env.extend(
            harness
                .credentials(&Settings::new("agent"))
                .iter()
                .map(|name| (name.to_string(), "private".into())),
        );
        assert!(!format!("{:?}", open(harness, &settings).0.args).contains("private"));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn noise_between_frames_is_only_reported(noise in vec(any::<u8>(), 0..40), at in any::<prop::sample::Index>()) {
        for (harness, recording) in harnesses() {
            let mut lines = Vec::from_iter(recording.lines().map(str::as_bytes));
            let clean = replay(harness, lines.iter().copied());
            lines.insert(at.index(lines.len()), &noise);
            let noisy = replay(harness, lines.into_iter());
            let facts = |frames: Vec<Frame>| {
                let is_fact = |frame: &Frame| !matches!(frame, Frame::Diagnostic(_) | Frame::Delta { .. } | Frame::Progress);
                Vec::from_iter(frames.into_iter().filter(is_fact))
            };
            prop_assert_eq!(facts(noisy), facts(clean));
        }
    }

    #[test]
    fn a_damaged_recording_answers_a_prompt_at_most_once(damage in vec(any::<(prop::sample::Index, u8)>(), 1..20)) {
        for (harness, recording) in harnesses() {
            let mut bytes = recording.repeat(2).into_bytes();
            for (at, byte) in &damage {
                *at.get_mut(&mut bytes) = *byte;
            }
            let settles = |frame: &&Frame| match frame {
                Frame::Finished(run) => run.answers.contains(&WIRE),
                other => *other == &Frame::Dropped(WIRE),
            };
            prop_assert!(replay(harness, bytes.split(|byte| *byte == b'\n')).iter().filter(settles).count() <= 1);
        }
    }
}
