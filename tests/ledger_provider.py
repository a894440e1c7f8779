"""A loopback provider of four model APIs that keeps its own ledger of what it would bill.

It calls the first tool that a request offers, answers once it has the tool's result, and rejects
every seventh request with a 429. Its token counts differ from call to call.
"""

import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# Dollars for a million tokens in and out. The study is given them, since list prices change.
PRICES = {
    "gpt-4o": ("2.5", "10"),
    "gpt-4o-mini": ("0.15", "0.6"),
    "claude-haiku-4-5": ("1", "5"),
    "claude-opus-4-5": ("5", "25"),
    "gemini-2.5-flash": ("0.3", "2.5"),
    "gemini-2.5-pro": ("1.25", "10"),
}
ANSWER = "forty-two"
_TOOL_RESULTS = ('"role": "tool"', "tool_result", "function_call_output", "functionResponse")


class Bill(NamedTuple):
    model: str
    usd: Decimal
    streamed: bool
    called_tool: bool


class Turn(NamedTuple):
    """What a reply says, whatever its format."""

    id: str
    model: str
    text: str
    tool: str | None
    tokens_in: int
    tokens_out: int


class LedgerProvider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = []
        self.requests = 0
        self.rate_limited = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0].endswith(("/count_tokens", "/input_tokens")):  # it is free
            return self.send(200, "application/json", json.dumps({"input_tokens": 100}))
        with self.server.lock:
            self.server.requests += 1
            number = self.server.requests
            self.server.rate_limited += number % 7 == 0
        if number % 7 == 0:
            error = {"type": "rate_limit_error", "code": 429, "message": "Slow down."}
            return self.send(429, "application/json", json.dumps({"error": error}))

        model, _, method = self.path.partition("?")[0].rpartition("/")[2].rpartition(":")
        model = body.get("model", model)
        text = json.dumps(body)
        has_result = any(sign in text for sign in _TOOL_RESULTS)
        tool = "look_up" if body.get("tools") and not has_result else None
        answer = ANSWER
        if "<answer>" in text:  # DSPy asks for this format
            answer = f"<answer>{ANSWER}</answer>"
        turn = Turn(f"id-{number}", model, answer, tool, len(text) // 4, 5 + number % 11)
        streamed = bool(body.get("stream")) or method.startswith("stream")
        price_in, price_out = map(Decimal, PRICES[model])
        usd = (turn.tokens_in * price_in + turn.tokens_out * price_out) / 1_000_000
        self.server.ledger.append(Bill(model, usd, streamed, tool is not None))

        formats = {"completions": chat, "responses": responses, "messages": messages}
        whole, events = formats.get(method, gemini)(turn, body)
        if not streamed:
            return self.send(200, "application/json", json.dumps(whole))
        return self.send(200, "text/event-stream", "".join(map(server_sent, events)))

    def send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(text.encode()))
        self.send_header("retry-after-ms", 1)
        self.end_headers()
        self.wfile.write(text.encode())


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def chat(turn, body):
    message = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool, "arguments": "{}"}
        call = {"index": 0, "id": "call-1", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    ending = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    usage = {
        "prompt_tokens": turn.tokens_in,
        "completion_tokens": turn.tokens_out,
        "total_tokens": turn.tokens_in + turn.tokens_out,
    }
    head = {"id": turn.id, "object": "chat.completion", "created": 1, "model": turn.model}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [ending | {"delta": {}}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    return head | {"choices": [ending | {"message": message}], "usage": usage}, [*events, "[DONE]"]


def responses(turn, body):
    part = {"type": "output_text", "text": turn.text, "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [part]}
    if turn.tool:
        item = {"type": "function_call", "call_id": "call-1", "name": turn.tool, "arguments": "{}"}
    item |= {"id": "item-1", "status": "completed"}
    usage = {
        "input_tokens": turn.tokens_in,
        "output_tokens": turn.tokens_out,
        "total_tokens": turn.tokens_in + turn.tokens_out,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    head = {"id": turn.id, "object": "response", "created_at": 1, "model": turn.model}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def messages(turn, body):
    block = {"type": "text", "text": turn.text}
    opening = block | {"text": ""}
    delta = {"type": "text_delta", "text": turn.text}
    if turn.tool:
        block = opening = {"type": "tool_use", "id": "call-1", "name": turn.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": "{}"}
    ending = {"stop_reason": "tool_use" if turn.tool else "end_turn"}
    usage = {"input_tokens": turn.tokens_in, "output_tokens": turn.tokens_out}
    head = {"id": turn.id, "type": "message", "role": "assistant", "model": turn.model}
    start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    return head | ending | {"content": [block], "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": opening},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": turn.tokens_out}},
        {"type": "message_stop"},
    ]


def gemini(turn, body):
    part = {"functionCall": {"name": turn.tool, "args": {}}} if turn.tool else {"text": turn.text}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {
        "promptTokenCount": turn.tokens_in,
        "candidatesTokenCount": turn.tokens_out,
        "totalTokenCount": turn.tokens_in + turn.tokens_out,
    }
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": turn.model}
    return whole, [whole]
