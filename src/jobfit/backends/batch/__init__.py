"""Sends steps to batch schedulers, and follows them there.

1. `packing` opens attempts and groups them into job arrays, whose tokens are stored before anything is sent.
2. `calls` runs the scheduler's programs, in a thread: it submits, or surveys the queue.
3. `tracker` stores what the records and the surveys show, and `verdicts` says what that means.
4. `launcher` runs these for one cluster inside the worker.

`schedulers.refusals` judges a refusal, and `schedulers.following` says when a task is gone.

Records say what ran. The scheduler is asked only why something waits, or is gone without a word. An attempt
is sent once: if its fate stays unknown, its record is won as void before the step is queued again.
"""
