"""AnnData in and out: checks, extraction and storage."""
