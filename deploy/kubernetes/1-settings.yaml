# docs/reference/kubernetes.md lists the secrets that these files expect.
apiVersion: v1
kind: Namespace
metadata:
  name: pointsman
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pointsman, namespace: pointsman}
data:
  pointsman.yaml: |
    store: ${STORE_URL}
    public_url: https://gateway.pointsman.svc
    tls: {certificate: tls/server.pem, private_key: tls/server.key}
    keys:
      log:
        public: ${LOG_PUBLIC_KEY}
        remote:
          url: ${SIGNER_URL}/keys/log
          ca: tls/ca.pem
          certificate: tls/client.pem
          private_key: tls/client.key
      passport:
        public: ${PASSPORT_PUBLIC_KEY}
        remote:
          url: ${SIGNER_URL}/keys/passport
          ca: tls/ca.pem
          certificate: tls/client.pem
          private_key: tls/client.key
    ledger:
      s3: {bucket: "${CHECKPOINT_BUCKET}", lock_for: 365d}
    notify:
      - slack: ${SLACK_URL}
    admission:
      tls: {certificate: tls/server.pem, private_key: tls/server.key}
      secret: ${ADMISSION_SECRET}

    default: gentle
