"""`gpuforge verify`: checks what described machines would install, and that it runs there."""
