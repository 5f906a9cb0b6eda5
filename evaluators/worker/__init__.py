"""The untrusted side: what runs in a child process, beside a candidate, a baseline or a compiler."""
