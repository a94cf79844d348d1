"""Rows and a template of a small assistant that answers from a retrieved passage."""

RAG = "Plan: {{tier}}\nContext: {{context}}\nQuestion: {{question}}"
THINGS = ("seats", "projects", "exports")


def rows(count):
    """Three questions recur, and only the context tells their answers apart."""
    return [
        {
            "id": f"r{n}",
            "tier": ("free", "pro")[n % 2],
            "context": f"The limit is {100 + n} {THINGS[n % 3]}.",
            "question": f"How many {THINGS[n % 3]} may I have?",
            "answer": str(100 + n),
        }
        for n in range(count)
    ]
