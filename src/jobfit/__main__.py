from jobfit.cli.main import main

main()
