# Which strategies paid in earlier runs. `kernelqd memory` shows it.
enabled: true  # false: this run neither reads nor writes it.
file: null     # null: kernelqd/memory.sqlite under $XDG_DATA_HOME or ~/.local/share.
