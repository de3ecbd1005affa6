from keepq.cli import main

main()
