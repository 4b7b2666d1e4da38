from ringspar.cli.main import main

main()
