from fedids.cli import main

main()
