from support.reading import command, install

__all__ = ["command", "install"]
