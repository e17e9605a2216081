# Retrains every night on one host with two GPUs. The claim `ratings` holds ratings/ and the model.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpucf
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 72000 # 20 hours, so that a job that hangs cannot block the next night
      backoffLimit: 2 # for a crash, such as a rank that is killed
      podFailurePolicy:
        rules:
          - action: Ignore # an evicted pod starts again, and continues from the checkpoint
            onPodConditions:
              - type: DisruptionTarget
          - action: FailJob # gpucf has said what is wrong, and another try would end the same way
            onExitCodes: { containerName: train, operator: In, values: [1, 2] }
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120 # for one epoch and one checkpoint
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
          containers:
            - name: train
              image: gpucf # as you pushed it to your registry
              args:
                - mpiexec
                - -n
                - "2"
                - gpucf
                - train
                - ratings/
                - --device=cuda
                - --checkpoint=job.checkpoint
                - --output=model.npz
              resources:
                limits:
                  nvidia.com/gpu: 2
                  cpu: 16
                  memory: 32Gi
              volumeMounts:
                - { name: data, mountPath: /data }
                - { name: shared-memory, mountPath: /dev/shm } # MPI and NCCL need more than 64 MB
          volumes:
            - name: data
              persistentVolumeClaim: { claimName: ratings }
            - name: shared-memory
              emptyDir: { medium: Memory }
