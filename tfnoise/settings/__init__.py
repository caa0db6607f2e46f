"""The name, default, help and limits of each setting. Flags are made from these classes."""
