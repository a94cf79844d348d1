"""HCP, the file format of a harness: one portable TOML file, or a folder of plain files."""
