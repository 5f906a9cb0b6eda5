"""What the GPU back ends share: the device, a fake one, and reading compiled code."""
