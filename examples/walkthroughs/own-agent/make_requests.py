"""Writes requests.csv: 200 questions about orders, each with the reply that agent.py should give.

The wording is model-written, and so are the replies.
"""

import csv
import random
from pathlib import Path

QUESTIONS = {
    "Order {} arrives on Friday.": [
        "When will order {} arrive?",
        "Where is order {}?",
        "Has {} been shipped?",
        "I am still waiting for {}",
    ],
    "Order {} cost 20 euros.": [
        "How much was order {}?",
        "What did I pay for {}?",
        "Tell me the total of order {}",
        "What was I charged for {}?",
    ],
    "Order {} can be sent back until June.": [
        "Can I return order {}?",
        "Is it too late to send {} back?",
        "I do not want order {} any more",
        "How long do I have to exchange {}?",
    ],
}

draw = random.Random(0)
with Path("requests.csv").open("w", newline="", encoding="utf-8") as file:
    writer = csv.writer(file)
    writer.writerow(("question", "answer"))
    for order in draw.sample(range(100, 1000), 200):
        reply = draw.choice(list(QUESTIONS))
        writer.writerow((draw.choice(QUESTIONS[reply]).format(order), reply.format(order)))
