{{- include "gateway.refuseUnsafeValues" . -}}
{{- define "gateway.ingressAnnotations" -}}
nginx.ingress.kubernetes.io/proxy-buffering: "off"
nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
nginx.ingress.kubernetes.io/proxy-body-size: {{ include "gateway.limit" (list . "max_request_bytes" 8388608) | quote }}
# Without non_idempotent, a POST that was sent is not sent again.
nginx.ingress.kubernetes.io/proxy-next-upstream: error timeout
{{- end }}

{{- if .Values.ingress.enabled }}
{{- $url := (fromYaml .Values.config).public_url | default "" }}
{{- if not (regexMatch "^https?://[A-Za-z0-9.-]+(:[0-9]+)?/?$" $url) }}
{{- fail "the ingress takes its host from the config's public_url: set it to a URL with no path, such as https://mcp.example.com" }}
{{- end }}
{{- $host := (urlParse $url).hostname | lower }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
  annotations: {{- mergeOverwrite (include "gateway.ingressAnnotations" . | fromYaml) .Values.ingress.annotations | toYaml | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "gateway.name" . }}
                port: {name: http}
{{- end }}
