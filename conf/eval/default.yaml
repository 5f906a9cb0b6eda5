baselines: [eager, compile]   # Timed beside each candidate; autotune is torch.compile's max-autotune. Eager is always timed.
against: null                 # An expert's kernel file, to be timed beside them.
timeout: null                 # Seconds that a candidate may run in all. null: 300 reference calls, at least 20 s; 120 s for a GPU.
memory_gb: null               # Memory that a candidate may use. null: half of the machine's.
tolerance: null               # Allow this relative error, where it is more than rounding explains.
tf32: false                   # Allow TF32 precision in float32 matrix products, for the baselines too.
allow_constant_output: false  # Accept a task whose output does not depend on its input.
cuda_graphs: false            # Time replays of CUDA graphs, which leaves Python and launches out, on all sides.
nsight: true                  # Take Nsight Compute's metrics of the best kernels, where ncu is installed.
confine: true                 # false runs candidates with no sandbox, for a GPU driver that cannot start in it.
