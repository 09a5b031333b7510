"""Runs jobs in worker processes: on the devices of this machine, or on a Ray cluster.

In: the jobs of a plan. Out: a `Result` for each, whether the worker answers, crashes or hangs. A job goes from
`distribute` to a `LocalExecutor` (one for each device), to the `Supervisor` of its kernel, and through a
`WorkerProcess` to a fork of the `ForkServer`. Nothing here imports torch.
"""
