import asyncio

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

helper = ChatOpenAI(model="gpt-4o-mini")


@tool
def look_up() -> str:
    """Asks another model twice, on LangChain's own threads."""
    return helper.batch(["One?", "Two?"])[0].content


def graph_of(model):
    chat = ChatOpenAI(model=model).bind_tools([look_up])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([look_up]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


GRAPHS = {True: graph_of("gpt-4o-mini"), False: graph_of("gpt-4o")}


def agent(config, task):
    graph = GRAPHS[config.small]
    state = {"messages": [("user", task["question"])]}
    if task["way"] == 0:
        chunks = graph.stream(state, stream_mode="messages")
        return [chunk.content for chunk, _ in chunks if chunk.content][-1]
    if task["way"] == 1:
        return asyncio.run(graph.ainvoke(state))["messages"][-1].content
    return graph.invoke(state)["messages"][-1].content
