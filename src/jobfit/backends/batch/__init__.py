"""Sends steps to batch schedulers, and follows them there.

1. `parcels` opens attempts and stores a submission's token. That is made durable before anything is sent.
2. `calls` runs the scheduler's programs, in a thread: it submits, or surveys the queue.
3. `tracker` stores what the records and the surveys show, and `verdicts` says what that means.
4. `link` runs these for one cluster, at the pace that `pace` sets, and `service` keeps a link per cluster.

Records say what ran. The scheduler is asked only why something waits, or is gone without a word. An attempt
is sent once: if its fate stays unknown, its record is won as void before the step is queued again.
"""
