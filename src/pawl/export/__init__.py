"""Writes a pair as files that run without Pawl, and gates what was written.

`folder.export` and `gate.gate_export` are the entry points. `forms` says how much of a harness each
form carries, `writers` writes the forms, `ollama` says a chat template in Ollama's language, and
`standalone/` holds the scripts that are copied.
"""
