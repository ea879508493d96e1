"""State on this machine that the gateway keeps and restores itself."""
