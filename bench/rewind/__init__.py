"""Random histories on the real filesystem, git and memory servers, each taken back by a rewind."""
