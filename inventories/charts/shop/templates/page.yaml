apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: page
          image: {{ .Values.global.image | quote }}
          command: [sh, -ec, 'mkdir -p /data; echo "$GREETING" >/data/index.html; exec httpd -f -p {{ .Values.port }} -h /data']
          env:
            - {name: GREETING, value: {{ required "greeting is required" .Values.greeting | quote }}}
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
          {{- if .Values.volume }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ .Release.Name }}}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {port: 80, targetPort: 8080}
{{- if .Values.volume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
{{- end }}
{{- if .Values.hostname }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ .Release.Name }}
spec:
  parentRefs:
    - {name: traefik, namespace: traefik}
  hostnames: [{{ .Values.hostname | quote }}]
  rules:
    - backendRefs:
        - {name: {{ .Release.Name }}, port: 80}
{{- end }}
