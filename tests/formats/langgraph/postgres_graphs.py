"""Small scripted graphs for the tests on PostgreSQL."""

from typing import TypedDict

from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from formats.langgraph import bakery


class Anything(TypedDict, total=False):
    value: object


class Reversing:
    """A cipher for LangGraph's `EncryptedSerializer`."""

    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def one_node(schema, node):
    return StateGraph(schema).add_node("only", node).add_edge(START, "only")


def chat(database, name="t", text="hello"):
    """One turn, of five steps, whose reply is `I heard: ` and the text."""
    with database.running(one_node(MessagesState, bakery.clerk)) as graph:
        graph.invoke({"messages": [HumanMessage(text)]}, bakery.thread(name))
