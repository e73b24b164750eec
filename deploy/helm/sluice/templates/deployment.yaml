{{- $postgres := .Values.ledger.postgresSecretKey }}
{{- $authorities := include "sluice.authorities" . | fromJson }}
{{- if and (gt (int .Values.replicas) 1) (not $postgres) }}
{{- fail "replicas need PostgreSQL: set ledger.postgresSecretKey" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sluice.name" . }}
  labels:
    {{- include "sluice.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # A SQLite ledger takes one controller at a time.
    type: {{ if $postgres }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sluice.labels" . | nindent 8 }}
      annotations:
        # The config is read once, and the specs all the time.
        checksum/config: {{ include "sluice.config" . | sha256sum }}
        {{- with $authorities }}
        checksum/ca: {{ toJson . | sha256sum }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "sluice.name" . }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sluice
          image: {{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
          env:
            - { name: SLUICE_CONFIG, value: /etc/sluice/config/sluice.yaml }
          envFrom:
            - secretRef:
                name: {{ required "secret must name the Secret that holds the tokens" .Values.secret | quote }}
          ports:
            - { name: http, containerPort: 8480 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sluice/config, readOnly: true }
            # Without subPath, under which a ConfigMap's edits would never arrive.
            - { name: specs, mountPath: /etc/sluice/specs, readOnly: true }
            {{- if $authorities }}
            - { name: ca, mountPath: /etc/sluice/ca, readOnly: true }
            {{- end }}
            - { name: tmp, mountPath: /tmp }
            {{- if not $postgres }}
            - { name: ledger, mountPath: /data }
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "sluice.name" . }}-config
        - name: specs
          configMap:
            name: {{ .Values.specsConfigMap | default (printf "%s-specs" (include "sluice.name" .)) }}
        {{- if $authorities }}
        - name: ca
          projected:
            # Only the named key is mounted, because a TLS Secret also holds the server's private key.
            sources:
              {{- range $file, $authority := $authorities }}
              {{- if $authority.pem }}
              - configMap:
                  name: {{ include "sluice.name" $ }}-config
                  items: [{{ dict "key" $file "path" $file | toJson }}]
              {{- else }}
              - {{ if $authority.secret }}secret{{ else }}configMap{{ end }}:
                  name: {{ $authority.secret | default $authority.configMap | quote }}
                  items: [{{ dict "key" ($authority.key | default "ca.crt") "path" $file | toJson }}]
              {{- end }}
              {{- end }}
        {{- end }}
        - { name: tmp, emptyDir: { sizeLimit: {{ .Values.tmpSizeLimit | quote }} } }
        {{- if not $postgres }}
        - name: ledger
          persistentVolumeClaim:
            claimName: {{ include "sluice.name" . }}
        {{- end }}
