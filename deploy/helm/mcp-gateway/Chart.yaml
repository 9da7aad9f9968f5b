apiVersion: v2
name: mcp-gateway
description: One MCP endpoint in front of a company's MCP servers and REST APIs
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
