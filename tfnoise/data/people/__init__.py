"""People's labels. They cannot be made again, so they are kept apart from datasets, and by picture."""
