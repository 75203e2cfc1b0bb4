from voxfactor.cli import main

main()
