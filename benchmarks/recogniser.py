"""The recogniser's recall of names, addresses, dates of birth and identifiers.

    pip download --no-deps presidio-evaluator==0.3.2
    python -m benchmarks.recogniser presidio_evaluator-0.3.2-py3-none-any.whl DATA [--part tune]

The sentences are the templates of Microsoft's presidio-evaluator (MIT). They are filled with the
invented people of 24 nationalities that it ships from the Fake Name Generator (CC BY-SA 3.0), and
with Faker's numbers. Templates and people are both halved: `tune` is for working on the recogniser,
and `test` is scored once. A value is recalled only if every word and number of it is replaced,
apart from single letters and words such as "Street". DATA holds Banking77 (see
benchmarks/__init__.py), whose questions show what the recogniser costs ordinary text.
"""

import argparse
import csv
import io
import random
import re
import zipfile
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from babel.dates import format_date
from faker import Faker

from benchmarks.records import save
from pawl.core.digests import digest
from pawl.engine.encoders import EntityTagger
from pawl.engine.files import locate
from pawl.tasks.masking import ADDRESS_WORDS
from pawl.tasks.ner import EntityRecogniser

MODELS = ("dslim/bert-base-NER", "dslim/bert-base-NER-uncased")
RAW = "presidio_evaluator/data_generator/raw_data/"
SLOT = re.compile(r"{{(\w+)}}")
KINDS = {
    "name": r"person|(first_|last_)?name(_\w+)?",
    "address": r"address|street_name|building_number|secondary_address|postcode|zipcode",
    "date of birth": r"date_of_birth",
    "identifier": r"credit_card_number|phone_number|email|iban|ssn|ip_address|us_driver_license",
}
FOREIGN = ("de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "pl_PL", "da_DK", "ru_RU", "ja_JP")


def kind_of(slot: str) -> str:
    return next((kind for kind, slots in KINDS.items() if re.fullmatch(slots, slot)), "")


def value_of(slot: str, row: dict[str, str], fake: Faker, chance: random.Random) -> str:
    street = re.sub(r"\s*\b\d+\b\.?\s*", " ", row["StreetAddress"]).strip()
    if slot == "date_of_birth":
        day = datetime.strptime(row["Birthday"], "%m/%d/%Y")
        form, place = chance.choice(["short", "medium", "long"]), chance.choice(["US", "GB", "DE"])
        return format_date(day, form, f"en_{place}")
    if slot == "address":
        parts = (row["StreetAddress"], f"{row['City']} {row['ZipCode']}".strip())
        return chance.choice([", ", "\n", " "]).join(parts)
    if slot.startswith(("first_name", "last_name", "prefix")):
        return row[{"f": "GivenName", "l": "Surname", "p": "Title"}[slot[0]]]
    if kind_of(slot) == "name":
        return f"{row['GivenName']} {row['Surname']}"
    known = {
        "street_name": street,
        "city": row["City"],
        "country": row["CountryFull"],
        "postcode": row["ZipCode"],
        "email": row["EmailAddress"],
        "phone_number": row["TelephoneNumber"],
        "ssn": row["NationalID"],
        "organization": row["Company"],
        "age": row["Age"],
        "job": row["Occupation"],
    }
    made = {
        "ip_address": fake.ipv4_public,
        "us_driver_license": fake.passport_number,
        "date_time": lambda: str(fake.date_time(end_datetime=datetime(2020, 1, 1))),
    }
    if slot.startswith("nation"):
        return row["NameSet"]
    return known.get(slot) or str((made.get(slot) or getattr(fake, slot))())


def cases(wheel: Path, part: str, each: int) -> list[tuple[str, list[tuple[str, int, int]]]]:
    """Texts with the place of every filled slot. Each kind gets `each` texts."""
    with zipfile.ZipFile(wheel) as files:
        lines = files.read(RAW + "templates.txt").decode().splitlines()
        table = files.read(RAW + "FakeNameGenerator.com_3000.csv").decode("utf-8-sig")
    half = ("tune", "test").index(part)
    people = list(csv.DictReader(io.StringIO(table)))[half::2]
    chance, fake, found = random.Random(half), Faker("en_US"), []
    fake.seed_instance(half)
    # Halved within the rarest kind that each holds, so that both halves have every kind.
    groups = defaultdict(list)
    for line in sorted({line.replace("\\n", "\n") for line in lines}, key=digest):
        held = {*map(kind_of, SLOT.findall(line))}
        groups[next((k for k in ("date of birth", *reversed(KINDS)) if k in held), "")].append(line)
    for kind in KINDS:
        own = groups[kind][half::2]
        for n in range(each):
            text, places = "", []
            for place, piece in enumerate(SLOT.split(own[n % len(own)])):
                value = value_of(piece, chance.choice(people), fake, chance) if place % 2 else piece
                if place % 2:
                    places.append((kind_of(piece), len(text), len(text) + len(value)))
                text += value
            found.append((text, places))
    return found


def measure(recogniser: EntityRecogniser, texts: list, *, show: bool) -> dict:
    counts, missed, plain = Counter[str](), Counter[str](), Counter[bool]()
    for text, places in texts:
        covered = {n for found in recogniser.find(text) for n in range(found.start, found.end)}
        is_known = recogniser.knows_language(text)
        counts["texts taken for English"] += is_known
        words = list(re.finditer(r"[^\W_]+", text))
        for kind, start, end in (place for place in places if place[0]):
            own = (w for w in words if start <= w.start() < end and re.match(r"\d|..", w[0]))
            telling = (w for w in own if w[0].casefold() not in ADDRESS_WORDS)
            left = [w[0] for w in telling if not covered >= {*range(*w.span())}]
            counts[kind] += 1
            missed[kind] += bool(left)
            if left and show:
                print(f"{kind}: {left} of {text[max(0, start - 25) : end + 15]!r}")
        others = (w for w in words if not any(a <= w.start() < b for _, a, b in places))
        plain.update(word.start() in covered for word in others)
    return {
        "recall": {k: {"values": counts[k], "missed": missed[k]} for k in KINDS},
        "other words replaced": round(plain[True] / plain.total(), 4),
        "texts": len(texts),
        "taken for English": counts["texts taken for English"],
    }


def foreign(recogniser: EntityRecogniser, seed: int) -> dict:
    """Faker's strings of common words in other languages, each with a name."""
    texts = []
    for fake in map(Faker, FOREIGN):
        fake.seed_instance(seed)
        texts += [f"{fake.sentence(8)} {fake.name()}" for _ in range(10)]
    return {"texts": len(texts), "taken for English": sum(map(recogniser.knows_language, texts))}


def ordinary(recogniser: EntityRecogniser, data: Path, half: int, count: int) -> dict:
    with (data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)][half::2]
    texts = random.Random(half).sample(texts, count)
    return {
        "texts": count,
        "taken for English": sum(map(recogniser.knows_language, texts)),
        "changed": sum(bool(recogniser.find(text)) for text in texts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("tune", "test"), default="test")
    parser.add_argument("--each", type=int, default=200, help="Texts for each kind.")
    given = parser.parse_args()
    recogniser = EntityRecogniser([EntityTagger(locate(name).folder).tag for name in MODELS])
    texts, tuning = cases(given.wheel, given.part, given.each), given.part == "tune"
    lowered = [(text.lower(), places) for text, places in texts if len(text.lower()) == len(text)]
    result = {
        "models": MODELS,
        "as written": measure(recogniser, texts, show=tuning),
        "in lower case": measure(recogniser, lowered, show=tuning),
        "other languages": foreign(recogniser, int(not tuning)),
        "Banking77": ordinary(recogniser, given.data, int(not tuning), given.each),
    }
    print(result)
    if not tuning:
        save("recogniser", result)


if __name__ == "__main__":
    main()
