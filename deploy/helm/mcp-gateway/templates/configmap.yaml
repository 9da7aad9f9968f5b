{{- include "gateway.refuseUnsafeValues" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
data: {{- merge (dict "gateway.yaml" .Values.config) .Values.files | toYaml | nindent 2 }}
