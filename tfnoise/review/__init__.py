"""The server of the review page."""
