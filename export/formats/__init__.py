"""A Bundle in another project's format. Each module has `require_fit`, `files` and `next_steps`, as `package` has.

kernelbench, gpumode   one Python file, put together by single_file
kernelbench_harness    what KernelBench does to a task's types and precision
flashinfer             a JSON solution for FlashInfer-Bench or SOL-ExecBench
kernels                a repository for Hugging Face's library of that name
common, comments       what they share
"""
