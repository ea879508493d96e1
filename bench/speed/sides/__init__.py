"""One keyed, guarded call of a tool that does nothing, as each library's own documentation makes it.

A side's module has `tasks`, `threads` or both: its ways of having many callers. Each takes where to keep the
store and the tool's body, and yields the call, which takes a key and returns it.
"""
