"""How alike two networks' representations are."""
