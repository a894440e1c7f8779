import anthropic

client = anthropic.AsyncAnthropic()
TOOLS = [{"name": "look_up", "input_schema": {"type": "object"}}]


async def agent(config, task):
    model = "claude-haiku-4-5" if config.small else "claude-opus-4-5"
    messages = [{"role": "user", "content": task["question"]}]
    options = {"model": model, "max_tokens": 100, "tools": TOOLS}
    reply = await client.messages.create(messages=messages, **options)
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "42"}
    messages.append({"role": "assistant", "content": reply.content})
    messages.append({"role": "user", "content": [result]})
    async with client.messages.stream(messages=messages, **options) as stream:
        return await stream.get_final_text()
