"""The console: the pages on which people review, halt and audit."""
