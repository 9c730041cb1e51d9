//! What must be true of the log of a session that has come to rest.

use std::collections::{HashMap, HashSet};

use super::{super::Disk, agent::Transcript};
use crate::protocol::{EventKind, Mode, TurnId, frame::Call};

pub(super) fn check(disk: &Disk, runs: &[Call]) {
    let mut tool_runs = HashSet::new();
    for call in runs {
        assert!(tool_runs.insert(&call.id) || call.name == "again", "{call:?} ran twice");
    }
    let (mut messages, mut calls, mut requests) = (HashMap::new(), HashSet::new(), HashSet::new());
    let (mut accepted, mut in_line, mut ended_turns) = (HashSet::new(), Vec::new(), HashSet::new());
    for (event, sequence) in disk.log.iter().zip(1..) {
        assert_eq!(event.sequence, Some(sequence), "the log has a gap");
        assert!(!ended_turns.contains(&event.turn_id), "{event:?} follows the end of its turn");
        match &event.kind {
            EventKind::MessageAccepted { message_id, mode, .. } => {
                assert!(accepted.insert(message_id), "{message_id} was accepted twice");
                messages.insert(message_id, sequence);
                in_line.extend((*mode == Mode::Queue).then_some(message_id));
            }
            EventKind::TurnStarted { message_ids } => {
                let place = in_line.iter().position(|id| message_ids.contains(id));
                assert!(place.is_none_or(|place| place == 0), "{message_ids:?} is out of order");
            }
            EventKind::TurnCompleted { message_ids, output, .. } if !message_ids.is_empty() => {
                let (asked_by, known): (Option<TurnId>, Transcript) = serde_json::from_str(output).unwrap();
                assert_eq!(asked_by, event.turn_id, "the answer is another turn's");
                assert!(
                    message_ids.iter().all(|id| known.contains(&messages[id])),
                    "the agent never had {message_ids:?}"
                );
            }
            EventKind::ToolCallStarted { call_id, .. } => {
                assert!(calls.insert(call_id), "{call_id} began twice")
            }
            EventKind::ToolCallFinished { call_id, outcome_unknown, is_error, content } => {
                assert!(calls.remove(call_id), "{call_id} ended twice");
                let is_said_not_to_have_run = *is_error && !outcome_unknown;
                assert!(
                    !(is_said_not_to_have_run && tool_runs.contains(call_id)),
                    "{call_id} ran, but: {content}"
                );
            }
            EventKind::ToolCallDeferred { call_id, .. } => {
                assert!(calls.contains(call_id), "{call_id} is not open")
            }
            EventKind::ApprovalRequested { approvals } => requests.extend(approvals.iter().map(|it| &it.id)),
            EventKind::RequestSettled { request_id, .. } => {
                assert!(requests.remove(request_id), "it was settled twice")
            }
            _ => {}
        }
        for id in event.kind.settles() {
            assert!(messages.remove(id).is_some(), "{id} has two outcomes");
            assert_eq!(disk.messages.iter().find(|row| row.id == *id).unwrap().settled, Some(sequence));
            in_line.retain(|waiting| *waiting != id);
            ended_turns.extend(event.turn_id.is_some().then_some(&event.turn_id));
        }
    }
    assert!(messages.is_empty(), "{messages:?} have no outcome");
    assert!(calls.is_empty() && requests.is_empty(), "{calls:?} and {requests:?} are still open");
}
