{{- define "gateway.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "gateway.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gateway.labels" -}}
{{ include "gateway.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Not empty if the state is a file on the pod's volume. */}}
{{- define "gateway.onSqlite" -}}
{{- if (.Values.config | fromYaml).state | toString | clean | hasPrefix "/var/lib/mcp-gateway/" }}true{{ end -}}
{{- end }}

{{/* A number under the config's limits that the chart needs too. Takes the root, the field and its default. */}}
{{- define "gateway.limit" -}}
{{- $field := index . 1 -}}
{{- $value := dig $field (index . 2) (((first .).Values.config | fromYaml).limits | default dict) -}}
{{- if kindIs "string" $value -}}
{{- fail (printf "limits.%s must be a plain number, since the chart derives a setting from it" $field) -}}
{{- end -}}
{{- ceil $value | int64 -}}
{{- end }}

{{- define "gateway.refuseUnsafeValues" -}}
{{- if not .Values.image.repository -}}
{{- fail "set image.repository to where you pushed the image built from deploy/Containerfile" -}}
{{- end -}}
{{- if not .Values.secrets -}}
{{- fail "list under secrets a Secret with the key master-key, and those that the config reads" -}}
{{- end -}}
{{- if not (kindIs "string" .Values.config) -}}
{{- fail "give config as text, with `config: |` or --set-file: Helm would sort a mapping, and order can decide access" -}}
{{- end -}}
{{- $config := fromYaml .Values.config -}}
{{- with $config.Error -}}
{{- fail (printf "config is not valid YAML: %s" .) -}}
{{- end -}}
{{- if include "gateway.onSqlite" . -}}
{{- if gt (int .Values.replicas) 1 -}}
{{- fail "several replicas cannot share a SQLite state: use PostgreSQL, or raise workers instead" -}}
{{- end -}}
{{- if ne .Values.updateStrategy "Recreate" -}}
{{- fail "RollingUpdate would run two pods on one SQLite state: use Recreate, or PostgreSQL" -}}
{{- end -}}
{{- else if not (regexMatch `^(postgres(ql)?://|\$\{[^}]+\}$)` (toString $config.state)) -}}
{{- fail "the state would not outlive the pod: set the config's state to /var/lib/mcp-gateway/gateway.db, or to a secret that holds a PostgreSQL URL" -}}
{{- else if .Values.persistence.existingClaim -}}
{{- fail "persistence.existingClaim is only for SQLite: bring its state to PostgreSQL with move-state, then unset it" -}}
{{- end -}}
{{- if not $config.admin_token -}}
{{- fail "set the config's admin_token from a secret, or a new one would be printed to the pod's log" -}}
{{- end -}}
{{- if hasKey $config "tls" -}}
{{- fail "remove tls from the config: the probes and the Service use HTTP, so end TLS at the ingress" -}}
{{- end -}}
{{- if hasKey .Values.files "gateway.yaml" -}}
{{- fail "files may not hold gateway.yaml: put its content under config" -}}
{{- end -}}
{{- end }}
