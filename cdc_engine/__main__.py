from cdc_engine.cli.main import main

main()
