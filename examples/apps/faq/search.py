"""Finds the page that shares the most words with a query."""

import json
import re
from pathlib import Path

PAGES = json.loads(Path(__file__).with_name("pages.json").read_text(encoding="utf-8"))


def words(text):
    return {word[:5] for word in re.findall(r"[a-z]{4,}", text.lower())}


def best_page(query):
    return max(PAGES, key=lambda page: len(words(page) & words(query)))
