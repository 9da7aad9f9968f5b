image:
  # Required: where you pushed the image built from deploy/Containerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: existing Secrets. Each of their keys becomes a file in /run/secrets/mcp-gateway.
# One key is `master-key`. The config reads the others, as ${file:/run/secrets/mcp-gateway/KEY}.
secrets: []

# The gateway's config file, as text: Helm would sort a mapping, and the order of some entries decides access.
# Its `state` is a SQLite file in /var/lib/mcp-gateway, which gets a volume, or a secret that holds a PostgreSQL URL.
config: |
  state: /var/lib/mcp-gateway/gateway.db
  admin_token: ${file:/run/secrets/mcp-gateway/admin-token}

# Further files beside the config, such as OpenAPI documents, as name: text.
files: {}

# More than one needs PostgreSQL.
replicas: 1
# Processes in each pod.
workers: 1

# Two releases must not serve at once, so Recreate stops every pod before it starts a new one.
# RollingUpdate needs PostgreSQL, and is for changes that keep the gateway's release.
updateStrategy: Recreate

# The volume of a SQLite state. It must be a block device or a local disk, not NFS.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 5Gi

# Its host is that of the config's public_url.
ingress:
  enabled: false
  className: ""
  tlsSecret: ""
  # Added to the chart's own, which they override.
  annotations: {}

service:
  type: ClusterIP
  port: 80

resources:
  requests: {cpu: 250m, memory: 256Mi}

# On OpenShift, which chooses them itself, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

serviceAccountName: ""
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
