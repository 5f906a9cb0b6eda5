# Build and time on this machine.
builders: null  # Builds at once. null: one for each core, up to 8.
