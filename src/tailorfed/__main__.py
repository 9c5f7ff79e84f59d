from tailorfed.cli import main

main()
