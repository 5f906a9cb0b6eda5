name: Practice
problems:
  - directory: practice/blend_py
    name: blend_v2
    gpus: [H100]
