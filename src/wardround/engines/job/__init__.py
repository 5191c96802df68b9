"""A study as a job in an existing NVIDIA FLARE deployment.

    coordinator's process ─ pipe ─ JobController ═ FLARE ═ JobExecutor ─ pipe ─ site's process

The two FLARE components only start a party's process and pass its calls on. That process does all
the work and prints into its own log, so nothing that it or a library says can reach FLARE's logs.
"""

from wardround.core.errors import require_extra

require_extra("deploy", "nvflare")

COORDINATOR = "coordinator"
#: Hospitals have these names on FLARE's allow lists, so the two classes must not move.
CONTROLLER = "wardround.engines.job.controller.JobController"
EXECUTOR = "wardround.engines.job.executor.JobExecutor"
#: The names of FLARE's two tasks for each site, and the topic of the messages that carry its calls.
GREET, TAKE_PART, CALL = "wardround_greet", "wardround_take_part", "wardround_call"
