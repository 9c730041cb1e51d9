"""A chat bot: each line of stdin is a message, and `yes` or `no` answers an approval."""

import contextlib
import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
from standardwebhooks import Webhook

URL, CURSOR = os.getenv("STEERAGE_URL", "http://127.0.0.1:7433"), Path("cursor")
AUTH = {"Authorization": f"Bearer {os.environ['STEERAGE_TOKEN']}"}
api = httpx.Client(base_url=f"{URL}/v1", headers=AUTH, timeout=60, transport=httpx.HTTPTransport(retries=8))


class Refund(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        call = Webhook(os.environ["TOOL_SECRET"]).verify(body, dict(self.headers))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"output": f"Refunded order {call['input']['order']}."}).encode())


def show_events() -> None:
    while True:  # The cursor is on disk, so either side may restart.
        headers = {"Accept": "text/event-stream", "Last-Event-ID": CURSOR.read_text() if CURSOR.exists() else "0"}
        with contextlib.suppress(httpx.HTTPError), api.stream("GET", "/sessions/chat/events", headers=headers) as sse:
            for event in (json.loads(line[5:]) for line in sse.iter_lines() if line.startswith("data:")):
                if event["type"] in ("turn.completed", "turn.failed"):
                    print(event["payload"].get("output", event["payload"].get("error")), flush=True)
                for asked in event["payload"].get("approvals", []):
                    print(f"Allow {asked['name']} {json.dumps(asked['input'])}? yes/no", flush=True)
                if "sequence" in event:
                    CURSOR.write_text(str(event["sequence"]))
        time.sleep(1)


tools = ThreadingHTTPServer(("127.0.0.1", int(os.getenv("PORT", "9000"))), Refund)
for work in (tools.serve_forever, show_events):
    Thread(target=work, daemon=True).start()
for text in filter(None, map(str.strip, sys.stdin)):
    pending = api.get("/approvals", params={"session": "chat"}).raise_for_status().json()["approvals"]
    if pending and text in ("yes", "no"):
        api.post(f"/approvals/{pending[0]['id']}", json={"allow": text == "yes"}).raise_for_status()
    else:  # A real bot would use its platform's id, so that a redelivery is harmless.
        api.post("/sessions/chat/messages", json={"text": text, "id": str(uuid.uuid4())}).raise_for_status()
