"""Writes tickets.csv: 300 messages to a made-up web shop, each with its team.

The wording is model-written, and so are the labels.
"""

import csv
import random
from pathlib import Path

ITEMS = [
    *["kettle", "desk lamp", "backpack", "toaster", "rain jacket", "keyboard", "tent", "blender"],
    *["watch", "office chair", "speaker", "frying pan", "suitcase", "camera", "heater", "drill"],
]
MESSAGES = {
    "delivery": [
        "Where is the {} that I ordered?",
        "Two weeks on, and no sign of my {}",
        "Tracking for the {} has not moved since Monday",
        "The courier left my {} at the wrong house",
        "When will you ship the {}?",
        "Can the {} reach me before the weekend?",
    ],
    "billing": [
        "You charged me twice for one {}",
        "I need an invoice for the {}",
        "My card was declined when I bought a {}",
        "The {} cost more than the price on your site",
        "Why is there extra tax on my {}?",
        "My discount code was not applied to the {}",
    ],
    "returns": [
        "I changed my mind about the {}",
        "How do I send this {} back?",
        "Can I swap the {} for another colour?",
        "I got a {} as a gift and do not want it",
        "Please email me a return label for the {}",
        "The {} is too big, so I would like a refund",
    ],
    "repairs": [
        "My {} stopped working after a month",
        "A part has come off the {}",
        "Is a cracked {} covered by the warranty?",
        "The {} makes a strange noise",
        "Can you fix my {}?",
        "Do you have spare parts for an old {}?",
    ],
}

rows = [
    (message.format(item), team)
    for team, messages in MESSAGES.items()
    for message in messages
    for item in ITEMS
]
with Path("tickets.csv").open("w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([("text", "team"), *random.Random(0).sample(rows, 300)])
