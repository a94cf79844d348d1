"""The front door of the library, and the only place where its parts are wired together."""
