"""The sample upstreams of the `demo` command."""
