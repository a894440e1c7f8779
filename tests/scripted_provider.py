"""A loopback provider that sends whatever reply a test gives it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import anthropic
import openai

KEY = "placeholder-0123456789"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}


class Reply(NamedTuple):
    body: Any = None
    status: int = 200
    headers: dict[str, str] | None = None
    events: list[dict] | None = None  # sent as a stream, in place of the body


class Request(NamedTuple):
    path: str
    headers: Any
    body: dict


class Provider(ThreadingHTTPServer):
    """Sends `replies` in order, and the last one from then on."""

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = list(replies)
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def openai(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=KEY, max_retries=0)

    def anthropic(self):
        return anthropic.Anthropic(base_url=self.url, api_key=KEY, max_retries=0)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(Request(self.path, self.headers, body))
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if reply.events is None:
            kind, content = "application/json", json.dumps(reply.body)
        else:
            kind, content = "text/event-stream", "".join(map(server_sent, reply.events))
        headers = {"content-type": kind, "content-length": len(content)} | (reply.headers or {})
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content.encode())


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def chat(model="gpt-4o", usage=USAGE, text="yes", **more):
    """The body of a chat completion."""
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return {"id": "chat-1", "model": model, "choices": [choice], "usage": usage} | more


def message(model, usage):
    """The body of one of Anthropic's messages."""
    content = [{"type": "text", "text": "yes"}]
    head = {"id": "msg-1", "type": "message", "role": "assistant", "model": model}
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage}
