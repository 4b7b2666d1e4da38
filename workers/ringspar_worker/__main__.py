from ringspar_worker.main import main

main()
