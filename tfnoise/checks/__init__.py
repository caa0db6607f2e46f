"""From arrays of scores or features to judgements of labels."""
