from support.reading import command, extra_column, install

__all__ = ["command", "extra_column", "install"]
