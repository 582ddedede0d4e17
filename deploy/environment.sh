# Read by every shell that Ray opens on a node, and so passed on to Ray and to its jobs.
export PATH="$HOME/.perilune/venv/bin:$PATH"
export RAY_AUTH_MODE=token
# With reporting off, a head still posts one report unless the address is empty.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
# At Ray's usual nice 15, its daemons would come before the learner.
export RAY_worker_niceness=0
# `ray job stop` kills a job after 3 s, which is too soon for a run to save.
export RAY_JOB_STOP_WAIT_TIME_S=120
