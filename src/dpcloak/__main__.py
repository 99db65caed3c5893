from dpcloak.cli import main

main()
