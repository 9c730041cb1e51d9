"""Holds a conversation through a client that was generated from the OpenAPI document, and prints its replies."""

import os

from steerage_client import AuthenticatedClient, models
from steerage_client.api.default import decide_approval, get_message, list_approvals, list_events, send_message

client = AuthenticatedClient(os.environ["STEERAGE_URL"], os.environ["STEERAGE_TOKEN"])
SESSION = "team/a é"

for text in ("My name is Ada.", '[[tool refund {"order": 7}]][[recall]]'):
    receipt = send_message.sync(SESSION, client=client, body=models.NewMessage(text=text))
    assert isinstance(receipt, models.Receipt), receipt
    while True:
        message = get_message.sync(SESSION, receipt.message_id, client=client, wait=1)
        assert isinstance(message, models.MessageInfo), message
        if message.state not in (models.MessageState.QUEUED, models.MessageState.RUNNING):
            break
        pending = list_approvals.sync(client=client)
        assert isinstance(pending, models.ApprovalPage), pending
        for approval in pending.approvals:
            decide_approval.sync(approval.id, client=client, body=models.Verdict(allow=False))

page = list_events.sync(SESSION, client=client)
assert isinstance(page, models.EventPage), page
for event in page.events:
    if isinstance(event, models.TurnCompletedEvent):
        print(event.payload.output)
