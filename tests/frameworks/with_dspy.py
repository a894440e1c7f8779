import asyncio
import os

import dspy

OPENAI = {"api_base": os.environ["OPENAI_BASE_URL"], "cache": False}
ANTHROPIC = {"api_base": os.environ["ANTHROPIC_BASE_URL"] + "/v1", "cache": False}
MODELS = {
    True: dspy.LM("openai/gpt-4o-mini", **OPENAI),
    False: dspy.LM("anthropic/claude-opus-4-5", **ANTHROPIC),
}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


async def streamed(program, question):
    async for part in dspy.streamify(program)(question=question):
        last = part
    return last.answer


def agent(config, task):
    model = MODELS[config.small]
    question = task["question"]
    program = dspy.Predict("question -> answer")
    with dspy.context(lm=model):
        if task["way"] == 0:
            return asyncio.run(streamed(program, question))
        if task["way"] == 1:
            return asyncio.run(program.acall(question=question)).answer
        if task["way"] == 2:  # on DSPy's own threads
            pairs = [(program, {"question": question}), (program, {"question": "And?"})]
            return dspy.Parallel(num_threads=2, disable_progress_bar=True)(pairs)[0].answer
        (reply,) = model(question, tools=TOOLS)
        return program(question=f"{question} {len(reply['tool_calls'])}").answer
