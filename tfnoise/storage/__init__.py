"""Files and tables, written so that nothing is lost or half made."""
