# One search on Kubernetes, for KubeRay 1.6 or later: a head, and GPU workers that exist only while trials need them.
# Build YOUR-IMAGE from cluster/Dockerfile, fill in every YOUR-..., then run `kubectl apply -f cluster/kuberay.yaml`.

# Every pod reads and writes the bucket as this account. Grant that with your cloud's workload identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stichos
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: stichos
spec:
  entrypoint: >-
    python search/run.py greek-gpu name=greek output=s3://YOUR-BUCKET/stichos
    'data.corpus=[perseus, first1k]' data.treebank=grc_proiel
  backoffLimit: 3 # Each retry gets a new cluster, and resumes from the bucket because the name is the same.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes the token, and keeps it in a Secret.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300 # Longer than the pause between two stages.
    headGroupSpec:
      # The operator calls the dashboard, so it cannot be on loopback. This keeps it inside Kubernetes.
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # Keeps trials away from the driver, which needs about 16 GB to prepare the data.
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false" # Losing the head costs a retry.
        spec:
          serviceAccountName: stichos
          containers:
            - name: head
              image: &image YOUR-IMAGE
              # With these, a search reads its own RayCluster, to learn how many workers it may get.
              env:
                - name: STICHOS_KUBERAY_CLUSTER
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}
                - name: STICHOS_KUBERAY_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                - {name: RAY_worker_niceness, value: "0"} # For the job's driver; cluster/head.py explains it.
              resources:
                limits: {cpu: "4", memory: 24Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata:
            labels: &worker {app.kubernetes.io/name: stichos-worker}
          spec:
            serviceAccountName: stichos
            # Workers join the first one's zone, since traffic between zones is billed.
            affinity:
              podAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  - {labelSelector: {matchLabels: *worker}, topologyKey: topology.kubernetes.io/zone}
            # For spot machines, add your cloud's nodeSelector and toleration here.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  # Ray takes the worker's CPUs and GPUs from these. They fit on a machine with 8 CPUs and 32 GB.
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
