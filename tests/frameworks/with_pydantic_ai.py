from pydantic_ai import Agent


def look_up() -> str:
    """Finds the answer."""
    return "42"


AGENTS = {
    True: Agent("openai-chat:gpt-4o-mini", tools=[look_up]),
    False: Agent("anthropic:claude-opus-4-5", tools=[look_up]),
}


async def agent(config, task):
    assistant = AGENTS[config.small]
    if task["way"] % 2:
        return (await assistant.run(task["question"])).output
    async with assistant.run_stream(task["question"]) as result:
        return await result.get_output()
