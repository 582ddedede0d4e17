"""The replay server: tables, samplers, the limiter, and their gRPC service and client."""
