"""The harness of the end-to-end tests: gateways, mock upstreams, raw clients and real peers."""
