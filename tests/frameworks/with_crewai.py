from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool


@tool("look_up")
def look_up() -> str:
    """Look the answer up."""
    return "42"


def agent(config, task):
    model = "openai/gpt-4o-mini" if config.small else "anthropic/claude-opus-4-5"
    helper = Agent(
        role="Helper",
        goal="Answer questions.",
        backstory="You know much.",
        llm=LLM(model=model, stream=task["way"] == 0),
        tools=[look_up] if task["way"] == 1 else [],
    )
    question = Task(description=task["question"], expected_output="An answer.", agent=helper)
    return Crew(agents=[helper], tasks=[question]).kickoff().raw
