from ringspar_policy.main import main

main()
