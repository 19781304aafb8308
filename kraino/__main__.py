from kraino.app.cli import main

main()
