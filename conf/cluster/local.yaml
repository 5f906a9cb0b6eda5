# Build and time on this machine.
kind: local
builders: null  # Builds at once, for each device. null: one for each core, up to 8.
gpus: null      # Which GPUs, such as [0,2]. null: all that PyTorch sees. []: none.
devices: null   # The most of them that one run takes. null: all.
patience: 120   # Seconds for a GPU to start and draw the task's trials, 60 at least.
