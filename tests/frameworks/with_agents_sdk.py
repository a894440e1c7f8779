from agents import Agent, Runner, function_tool


@function_tool
def look_up() -> str:
    """Finds the answer."""
    return "42"


async def agent(config, task):
    model = "gpt-4o-mini" if config.small else "gpt-4o"
    assistant = Agent(name="assistant", model=model, tools=[look_up])
    if task["way"] % 2:
        return (await Runner.run(assistant, task["question"])).final_output
    result = Runner.run_streamed(assistant, task["question"])
    async for _ in result.stream_events():
        pass
    return result.final_output
