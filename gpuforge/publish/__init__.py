"""`gpuforge publish`: releases a channel to a folder, a bucket or a server."""
