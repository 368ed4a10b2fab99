from nearfit.cli.app import main

main()
