from ringspar_coordinator.main import main

main()
