"""What a fit says: its order, summaries, reconstruction and diagnostics."""
