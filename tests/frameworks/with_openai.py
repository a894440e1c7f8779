import openai

client = openai.OpenAI()
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def agent(config, task):
    model = "gpt-4o-mini" if config.small else "gpt-4o"
    if task["way"] == 0:
        return client.responses.create(model=model, input=task["question"]).output_text
    messages = [{"role": "user", "content": task["question"]}]
    reply = client.chat.completions.create(model=model, messages=messages, tools=TOOLS)
    (call,) = reply.choices[0].message.tool_calls
    messages.append(reply.choices[0].message)
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "42"})
    stream = client.chat.completions.create(model=model, messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)
