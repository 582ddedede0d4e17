"""The replay server: tables, samplers, the limiter, and their gRPC service and client."""

import os

# gRPC reads this as it loads. No child of ours uses an inherited channel, and its fork handlers
# would print a line each time that Ray or an environment starts a process.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
