import asyncio

from google import genai

client = genai.Client()


def look_up() -> str:
    """Finds the answer."""
    return "42"


async def agent(config, task):
    model = "gemini-2.5-flash" if config.small else "gemini-2.5-pro"
    request = {"model": model, "contents": task["question"]}
    with_tool = request | {"config": {"tools": [look_up]}}
    if task["way"] == 0:
        return (await asyncio.to_thread(client.models.generate_content, **with_tool)).text
    if task["way"] == 1:
        stream = client.models.generate_content_stream(**request)
        return "".join(chunk.text for chunk in await asyncio.to_thread(list, stream))
    if task["way"] == 2:  # the async client is on aiohttp
        return (await client.aio.models.generate_content(**with_tool)).text
    stream = await client.aio.models.generate_content_stream(**request)
    return "".join([chunk.text async for chunk in stream])
