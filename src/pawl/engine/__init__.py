"""The embedded engine: generation and LoRA training over one frozen base.

This is the only package that imports torch. `files`, `settings`, `peft_layout`, `prefix_cache`,
`batches` and `scheduler` do not, so they are cheap to import.
"""
