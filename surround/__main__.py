from surround.cli import main

main()
