import asyncio

import litellm

litellm.telemetry = False
litellm.suppress_debug_info = True
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


async def agent(config, task):
    model = "anthropic/claude-haiku-4-5" if config.small else "openai/gpt-4o"
    messages = [{"role": "user", "content": task["question"]}]
    if task["way"] == 0:  # on LiteLLM's own thread pool
        replies = await asyncio.to_thread(litellm.batch_completion, model, [messages, messages])
        return replies[0].choices[0].message.content
    if task["way"] == 1:
        stream = await asyncio.to_thread(litellm.completion, model, messages, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    reply = await litellm.acompletion(model, messages, tools=TOOLS)
    (call,) = reply.choices[0].message.tool_calls
    messages.append(reply.choices[0].message.model_dump())
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "42"})
    stream = await litellm.acompletion(model, messages, tools=TOOLS, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
