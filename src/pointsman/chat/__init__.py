"""Matrix and Slack, where work is announced, and enrolled people vote, halt and take over."""
