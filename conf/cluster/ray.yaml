# Build and time on a Ray cluster.
kind: ray
address: null   # The head's HOST:PORT, ray://HOST:PORT or auto. null: RAY_ADDRESS, else a private Ray on loopback.
hardware: null  # A part of the name of the GPUs or CPUs to time on, such as H100, where the cluster has several kinds.
devices: null   # The most that one run takes. null: all. A sweep has as many runs going as then fit.
patience: 120   # Seconds to wait while the cluster has no device for the run, and (60 at least) for one to open.
builders: null  # Builds at once, for each device. null: one for each core, up to 8.
gpus: null      # Which GPUs a private Ray has, such as [0,2]. []: build and check GPU kernels without timing them.
