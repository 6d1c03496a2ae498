from gpuforge.cli import main

main()
