"""From a command line to settings, and from a result to output."""
