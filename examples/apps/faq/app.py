"""A RAG assistant on LangGraph: it writes a query, finds a page, and answers from that page.

    pawl init work --data questions.csv --app app.py:answer --prompts prompts --app-file pages.json

The pages and the questions are model-written, for a made-up bicycle hire.
"""

from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from search import best_page

model = ChatOpenAI(model="gpt-4.1-mini", max_tokens=40)


class State(TypedDict, total=False):
    prompts: dict[str, str]
    question: str
    plan: str
    page: str
    reply: str


def retrieve(state: State) -> State:
    query = model.invoke(state["prompts"]["query"].format(**state)).text
    return {"page": best_page(f"{query} {state['question']}")}


def respond(state: State) -> State:
    return {"reply": model.invoke(state["prompts"]["answer"].format(**state)).text}


graph = StateGraph(State).add_sequence([retrieve, respond]).add_edge(START, "retrieve").compile()


# For Pawl.
def answer(input, fields, prompts):
    return graph.invoke({"question": input, "plan": fields["plan"], "prompts": prompts})["reply"]
