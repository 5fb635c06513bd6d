"""Exit codes. The last three are what `timeout` and shells use for the same causes."""

OK = 0
FAILED = 1
MISUSE = 2
TRUNCATED = 3
TIMED_OUT = 124
INTERRUPTED = 130
PIPE_CLOSED = 141
