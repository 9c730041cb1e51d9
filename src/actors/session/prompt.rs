//! Reads a prompt from the log. Messages wait there and not in memory, so a long queue is cheap.

use crate::{
    protocol::{MessageId, StoreError, frame::Part},
    state::recap::{NOTE, Recap, Scope},
    store::{Log, Seek},
};

const PAGE_EVENTS: usize = 64;

pub(super) async fn compose(
    log: &Log,
    notes: &[String],
    retold: &[u64],
    recap: Option<Scope>,
    messages: &[u64],
) -> Result<Vec<Part>, StoreError> {
    let mut parts =
        Vec::from_iter((!notes.is_empty()).then(|| Part::Text(format!("{NOTE}{}", notes.join("\n")))));
    add_messages(log, retold, &mut parts).await?;
    if let Some(scope) = recap {
        parts.push(Part::Text(read_recap(log, scope).await?.finish()));
    }
    add_messages(log, messages, &mut parts).await?;
    Ok(parts)
}

async fn add_messages(log: &Log, sequences: &[u64], parts: &mut Vec<Part>) -> Result<(), StoreError> {
    for &sequence in sequences {
        if let Some(content) = log.event(sequence).await?.as_ref().and_then(|event| event.kind.content()) {
            parts.extend(content.images.iter().cloned().map(Part::Image));
            // Model APIs refuse a blank block of text.
            parts
                .extend((!content.text.trim().is_empty()).then(|| Part::Text(content.text_as_sent().into())));
        }
    }
    Ok(())
}

pub(in crate::actors) async fn read_recap(log: &Log, scope: Scope) -> Result<Recap, StoreError> {
    let mut before = scope.before;
    let mut recap = Recap::new(scope);
    let mut page = Vec::new().into_iter();
    while recap.wants_more() {
        if page.len() == 0 {
            page =
                log.store.events(&log.session, Seek::Before(before), PAGE_EVENTS).await?.events.into_iter();
        }
        let Some(event) = page.next() else {
            recap.reach_start();
            break;
        };
        before = Recap::before(&event);
        if Some(before) != event.sequence {
            page = Vec::new().into_iter();
        }
        let mut texts = Vec::new();
        for id in recap.messages_of(&event) {
            texts.extend(message_text(log, id).await?);
        }
        recap.push(&event, (!texts.is_empty()).then(|| texts.join("\n")).as_deref());
    }
    Ok(recap)
}

async fn message_text(log: &Log, id: &MessageId) -> Result<Option<String>, StoreError> {
    let Some(message) = log.store.message(&log.session, id).await? else { return Ok(None) };
    Ok(log.event(message.accepted).await?.and_then(|event| Some(event.kind.content()?.text_as_sent().into())))
}
