"""The command's arguments and output."""
