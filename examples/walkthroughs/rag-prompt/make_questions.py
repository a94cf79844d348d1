"""Writes questions.csv: 150 questions about a made-up firm, each with a passage and its answer.

The wording is model-written, and so are the answers.
"""

import csv
import random
from pathlib import Path

TEAMS = ["sales", "design", "legal", "support", "research", "finance", "security", "hiring"]
CITIES = ["Lisbon", "Oslo", "Dublin", "Prague", "Vienna", "Madrid", "Toronto", "Nairobi", "Seoul"]
PEOPLE = ["Maria", "Omar", "Ingrid", "Chen", "Priya", "Lucas", "Amara", "Felix", "Hana", "Diego"]

rows = []
for team in TEAMS:
    for city in CITIES:
        for person in PEOPLE:
            context = f"The {team} team is based in {city}. {person} leads it."
            rows.append((context, f"Where is the {team} team?", city))
            rows.append((context, f"Who leads the {team} team?", person))
with Path("questions.csv").open("w", newline="", encoding="utf-8") as file:
    header = ("context", "question", "answer")
    csv.writer(file).writerows([header, *random.Random(0).sample(rows, 150)])
