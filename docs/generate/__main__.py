from docs.generate import FOLDER, PAGES, text_of

for page in PAGES:
    (FOLDER / f"{page}.md").write_text(text_of(page), encoding="utf-8")
